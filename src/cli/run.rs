//! `windrow run`

use windrow::{Script, Session};

use super::arguments::RunArgs;
use super::foreground::{Failure, Foreground};
use super::terminal::Terminal;
use super::{Status, cluster, open, status};

pub(super) async fn run(args: RunArgs, terminal: &Terminal) -> Result<(), Status> {
    let init = open::init_script(&args.session, terminal)?;
    let script = match &args.source.script {
        None => init.then("-e", args.source.sql.as_deref().unwrap_or_default()),
        Some(path) => open::script(path, &init, terminal)?,
    };
    let mut session = open::session(&args.session, terminal)?;
    if let Some(scheduler) = &args.cluster {
        cluster::join(&mut session, scheduler, terminal)?;
    }
    status::serve(args.output.listen.as_deref(), session.jobs(), terminal).await?;
    let foreground = Foreground::new(terminal, args.output.clone())?;
    let result = execute([&init, &script], &mut session, &args, &foreground).await;
    if terminal.is_closed() {
        return Ok(());
    }
    if let keys @ [_, ..] = session.settings_without_effect() {
        terminal.say(format_args!("note: these settings have no effect here: {}", keys.join(", ")));
    }
    result.map_err(|failure| {
        foreground.report(&script, failure);
        Status::ScriptFailed
    })
}

async fn execute(
    [init, script]: [&Script; 2],
    session: &mut Session,
    args: &RunArgs,
    foreground: &Foreground,
) -> Result<(), Failure> {
    let mut statements = init.parse()?;
    statements.extend(script.parse()?);
    for (at, statement) in statements.iter().enumerate() {
        let Some(mut insert) = foreground.execute(session, statement).await? else { continue };
        let is_bounded = insert.is_bounded();
        if !is_bounded && at + 1 < statements.len() {
            foreground.terminal.say(
                "note: this job runs until it is stopped, so the statements after it do not run; \
                 EXECUTE STATEMENT SET runs several INSERTs at once",
            );
        }
        if args.fresh {
            insert.start_fresh();
        }
        if args.drain {
            insert.drain_on_stop();
        }
        foreground.write(insert).await?;
        if !is_bounded {
            break;
        }
    }
    Ok(())
}
