//! Every stateful operator and every sink that commits, through a fault at each point.
//!
//! A point is one call to the checkpoints' store, or one `resume`, `prepare` or `commit` of a sink.
//! For each point of a job's run there is a trial, in which the job runs up to three times:
//!
//! ```text
//! a run that meets a fault there ──▶ one that meets another as it recovers ──▶ one that ends
//! ```
//!
//! Each run has its own parallelism and memory, and the tables must end with the rows of a job that
//! took no checkpoint. The seed decides the input, the faults and the settings; set `SEED` for
//! another.

mod faults;
mod world;

use std::collections::BTreeSet;

use fastrand::Rng;

use self::faults::{Fault, Plan};
use self::world::{Ending, Input, World};

const FAULTS: [Fault; 3] = [Fault::Crash, Fault::Refusal, Fault::LostAnswer];

/// About how many points a run passes before it has recovered.
const RECOVERY_POINTS: usize = 16;

const MINUTES: &str = "FROM TABLE(TUMBLE(TABLE t, DESCRIPTOR(ts), INTERVAL '1' MINUTE)) \
                       GROUP BY window_start, window_end, k";

fn simulate(input: Input, statement: &str) {
    let seed = std::env::var("SEED").map_or(0, |seed| seed.parse().unwrap());
    let mut rng = Rng::with_seed(seed + u64::from(crc32fast::hash(statement.as_bytes())));
    let world = World::new(&mut rng, statement);
    let expected = world.uninterrupted();
    assert!(expected.lines().count() > 5, "{expected}");

    let (mut met, turn) = (BTreeSet::new(), rng.usize(..FAULTS.len()));
    // Gives the calls that were struck.
    let mut round = |point: usize, recovery_point: Option<usize>| {
        world.reset();
        let first = Plan { point, fault: FAULTS[(point + turn) % FAULTS.len()] };
        let point = recovery_point.unwrap_or_else(|| rng.usize(..RECOVERY_POINTS));
        let second = Plan { point, fault: FAULTS[rng.usize(..3)] };
        let (mut story, mut struck) = (Vec::new(), Vec::new());
        for plan in [Some(first), Some(second), None] {
            let means = (rng.usize(1..=4), ["2 kb", "1 gb"][rng.usize(..2)]);
            let ending = world.live(input, means, plan, story.is_empty());
            story.push((means, plan, ending));
            let Ending::Struck(call) = ending else { break };
            struck.push(call);
            if input == Input::Bounded && world.has_finished(&expected) {
                break;
            }
        }
        assert_eq!(world.rows(), expected, "SEED={seed}: {story:?}");
        struck
    };
    let rounds = (0..).map(|point| round(point, None)).take_while(|struck| !struck.is_empty());
    let points = rounds.map(|struck| met.extend(struck)).count();

    // Only a recovery reads a checkpoint, and chance may have spared that.
    let calls = ["commit", "delete", "get", "list", "prepare", "put", "resume"];
    for recovery_point in 0..RECOVERY_POINTS {
        if met.len() < calls.len() {
            met.extend(round(points * 3 / 4, Some(recovery_point)));
        }
    }
    assert_eq!(met, BTreeSet::from(calls));
}

#[test]
fn tumble() {
    let query = format!("SELECT window_start, k, COUNT(DISTINCT v), SUM(v) {MINUTES}");
    simulate(Input::Followed, &format!("INSERT INTO appended {query}"));
}

#[test]
fn hop() {
    simulate(
        Input::Followed,
        "INSERT INTO files SELECT window_start, k, COUNT(DISTINCT v), MAX(v)
         FROM TABLE(HOP(TABLE t, DESCRIPTOR(ts), INTERVAL '30' SECOND, INTERVAL '2' MINUTE))
         GROUP BY window_start, window_end, k",
    );
}

#[test]
fn cumulate() {
    simulate(
        Input::Followed,
        "INSERT INTO keyed SELECT window_start, k, COUNT(*), SUM(v)
         FROM TABLE(CUMULATE(TABLE t, DESCRIPTOR(ts), INTERVAL '30' SECOND, INTERVAL '2' MINUTE))
         GROUP BY window_start, window_end, k",
    );
}

#[test]
fn session() {
    simulate(
        Input::Followed,
        "INSERT INTO files SELECT window_start, k, COUNT(*), SUM(v)
         FROM TABLE(SESSION(TABLE t PARTITION BY k, DESCRIPTOR(ts), INTERVAL '20' SECOND))
         GROUP BY window_start, window_end, k",
    );
}

#[test]
fn over() {
    simulate(
        Input::Followed,
        "INSERT INTO files SELECT ts, k,
           COUNT(*) OVER (PARTITION BY k ORDER BY ts),
           SUM(v) OVER (PARTITION BY k ORDER BY ts ROWS 3 PRECEDING)
         FROM t",
    );
}

#[test]
fn late_firing() {
    let settings = "SET 'table.exec.emit.late-fire.enabled' = 'true';
                    SET 'table.exec.emit.late-fire.delay' = '0 ms';
                    SET 'table.exec.emit.allow-lateness' = '40 s';";
    let query = format!("SELECT window_start, k, COUNT(*), SUM(v) {MINUTES}");
    simulate(Input::Followed, &format!("{settings} INSERT INTO keyed {query}"));
}

#[test]
fn groups_of_changes() {
    simulate(
        Input::Followed,
        "INSERT INTO keyed
         SELECT MIN(ts), CAST(n AS STRING), COUNT(*), MAX(v)
         FROM (SELECT v, MAX(ts) AS ts, SUM(v) / 8 AS n FROM t GROUP BY v) GROUP BY n",
    );
}

#[test]
fn window_top_n() {
    simulate(
        Input::Followed,
        "INSERT INTO files SELECT window_start, k, n, v FROM (
           SELECT *, ROW_NUMBER() OVER (PARTITION BY window_start, window_end ORDER BY v DESC, ts, k) AS n
           FROM TABLE(TUMBLE(TABLE t, DESCRIPTOR(ts), INTERVAL '1' MINUTE))
         ) WHERE n <= 3",
    );
}

#[test]
fn top_n_of_changes() {
    simulate(
        Input::Followed,
        "INSERT INTO keyed SELECT ts, CAST(v AS STRING), n, total FROM (
           SELECT *, ROW_NUMBER() OVER (ORDER BY total DESC, v) AS n
           FROM (SELECT v, MIN(ts) AS ts, SUM(v) AS total FROM t GROUP BY v)
         ) WHERE n <= 8",
    );
}

#[test]
fn first_rows_into_a_window() {
    simulate(
        Input::Followed,
        &format!(
            "CREATE VIEW firsts AS SELECT ts, k, v FROM (
               SELECT *, ROW_NUMBER() OVER (PARTITION BY k, v ORDER BY ts) AS n FROM t
             ) WHERE n = 1;
             INSERT INTO files SELECT window_start, k, COUNT(*), SUM(v) {}",
            MINUTES.replace("TABLE t,", "TABLE firsts,")
        ),
    );
}

#[test]
fn window_join() {
    simulate(
        Input::Followed,
        "CREATE VIEW w AS SELECT * FROM TABLE(TUMBLE(TABLE t, DESCRIPTOR(ts), INTERVAL '1' MINUTE));
         INSERT INTO files SELECT a.ts, b.k, a.v, b.v FROM w a FULL JOIN w b
         ON a.window_start = b.window_start AND a.window_end = b.window_end AND a.k = b.k AND a.v > b.v",
    );
}

#[test]
fn interval_join() {
    simulate(
        Input::Followed,
        "INSERT INTO files SELECT a.ts, b.k, a.v, b.v FROM t a FULL JOIN t b
         ON a.k = b.k AND a.v > b.v AND b.ts BETWEEN a.ts AND a.ts + INTERVAL '30' SECOND",
    );
}

#[test]
fn a_join_of_changes() {
    simulate(
        Input::Followed,
        "INSERT INTO keyed SELECT c.ts, c.k, c.id, s.total FROM changes c
         LEFT JOIN (SELECT v, SUM(v) AS total FROM t GROUP BY v) s ON c.v = s.v
         WHERE c.id NOT IN (SELECT v FROM t WHERE k = 'a' AND v < 4)",
    );
}

#[test]
fn a_window_over_upserts() {
    let query = format!("SELECT window_start, k, COUNT(DISTINCT v), MAX(v) {MINUTES}");
    simulate(
        Input::Followed,
        &format!(
            "SET 'table.exec.source.cdc-events-duplicate' = 'true'; INSERT INTO appended {}",
            query.replace("TABLE t,", "TABLE changes,")
        ),
    );
}

/// A change that is lost or repeated stays in the sums.
#[test]
fn retractions_into_sums_with_a_lookup_changelog() {
    simulate(
        Input::Followed,
        "INSERT INTO summed SELECT FLOOR(ts TO MINUTE), k, 1, v FROM changes",
    );
}

#[test]
fn changes_into_deletion_vectors() {
    simulate(Input::Followed, "INSERT INTO marked SELECT ts, k, id, v FROM changes");
}

#[test]
fn temporal_join() {
    simulate(
        Input::Followed,
        "INSERT INTO files SELECT t.ts, c.k, t.v, c.v FROM t
         LEFT JOIN changes FOR SYSTEM_TIME AS OF t.ts c ON t.v = c.id",
    );
}

#[test]
fn a_union_and_a_lookup_into_a_window() {
    simulate(
        Input::Followed,
        &format!(
            "CREATE VIEW twice AS SELECT ts, name AS k, v
             FROM (SELECT * FROM t WHERE v > 4 UNION ALL SELECT * FROM t) u
             JOIN (VALUES ('a', 'x'), ('b', 'y')) names (k, name) ON u.k = names.k;
             INSERT INTO files SELECT window_start, k, COUNT(*), SUM(v) {}",
            MINUTES.replace("TABLE t,", "TABLE twice,")
        ),
    );
}

#[test]
fn a_statement_set() {
    let query = format!("SELECT window_start, k, COUNT(*), SUM(v) {MINUTES}");
    let inserts =
        format!("INSERT INTO appended {query}; INSERT INTO files SELECT ts, k, 1, v FROM t");
    simulate(Input::Followed, &format!("EXECUTE STATEMENT SET BEGIN {inserts}; END"));
}

#[test]
fn several_inserts_into_one_table() {
    let windows = format!("SELECT window_start, k, COUNT(*), SUM(v) {MINUTES}");
    let inserts =
        format!("INSERT INTO appended {windows}; INSERT INTO appended SELECT ts, k, 0, v FROM t");
    for input in [Input::Followed, Input::Bounded] {
        simulate(input, &format!("EXECUTE STATEMENT SET BEGIN {inserts}; END"));
    }
}

#[test]
fn a_job_that_ends() {
    let query = format!("SELECT window_start, k, COUNT(*), SUM(v) {MINUTES}");
    let inserts =
        ["appended", "files", "keyed"].map(|table| format!("INSERT INTO {table} {query};"));
    simulate(Input::Bounded, &format!("EXECUTE STATEMENT SET BEGIN {} END", inserts.concat()));
}
