//! The arguments of each command, and their help.

use std::net::IpAddr;
use std::path::PathBuf;

use clap::error::{ContextKind, ContextValue};
use clap::{Args, Parser, Subcommand, ValueEnum, ValueHint};

/// Runs Flink SQL window jobs. With no command, it opens a shell.
#[derive(Parser)]
#[command(name = "windrow", version, args_conflicts_with_subcommands = true)]
#[command(after_help = "\
Examples:
  windrow                              the shell
  windrow -i tables.sql                the shell, with your tables declared
  windrow run job.sql                  run a script
  windrow check jobs/*.sql             list all that would keep these from running")]
pub(super) struct Arguments {
    #[command(subcommand)]
    pub(super) command: Option<Command>,
    #[command(flatten)]
    pub(super) shell: ShellArgs,
}

impl Arguments {
    /// Those of the process. It ends if they are wrong, or ask for help.
    pub(super) fn read() -> Self {
        Self::try_parse().unwrap_or_else(|mut error| {
            let unknown = [ContextKind::InvalidSubcommand, ContextKind::InvalidArg];
            let mut unknown = unknown.into_iter().filter_map(|kind| error.get(kind));
            if unknown.any(|it| it.to_string() == "-f" || it.to_string().ends_with(".sql")) {
                let tip = "to run a script: windrow run SCRIPT.sql".into();
                error.insert(ContextKind::Suggested, ContextValue::StyledStrs(vec![tip]));
            }
            if error
                .get(ContextKind::InvalidArg)
                .is_some_and(|it| it.to_string().starts_with("-D "))
            {
                // A setting may hold a secret.
                error.insert(ContextKind::InvalidValue, ContextValue::String("******".to_owned()));
            }
            error.exit()
        })
    }
}

#[derive(Subcommand)]
pub(super) enum Command {
    /// Runs a script
    #[command(after_help = "\
Examples:
  windrow run job.sql
  windrow run job.sql --listen 9090    with a status page at http://127.0.0.1:9090/
  windrow run job.sql -D execution.runtime-mode=batch
  windrow run -e \"SELECT COUNT(*) FROM 'orders/*.parquet'\" --format json")]
    Run(RunArgs),
    /// Lists what is wrong or suspect in scripts; writes nothing and makes no connection
    #[command(after_help = "\
Examples:
  windrow check job.sql                also tells whether the job fits its checkpoint
  windrow check -i tables.sql jobs/*.sql")]
    Check(CheckArgs),
    /// Starts a process of a cluster, for `run --cluster`
    #[command(subcommand)]
    #[command(after_help = "\
Examples:
  windrow cluster scheduler --port 50050
  windrow cluster executor --scheduler 127.0.0.1:50050
  windrow run backfill.sql --cluster 127.0.0.1:50050")]
    Cluster(ClusterCommand),
    /// Prints the script that lets a shell complete these commands
    #[command(after_help = "\
Examples:
  source <(windrow completions bash)
  windrow completions fish > ~/.config/fish/completions/windrow.fish")]
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
}

#[derive(Subcommand)]
#[cfg_attr(not(feature = "ballista"), allow(dead_code))]
pub(super) enum ClusterCommand {
    /// Hands out the tasks of jobs; a cluster has one
    Scheduler {
        /// This machine's address on a trusted network
        #[arg(long, value_name = "IP", default_value = "127.0.0.1")]
        host: IpAddr,
        /// The port to listen at
        #[arg(long, default_value_t = 50050)]
        port: u16,
    },
    /// Runs tasks, one at a time on all cores; start one on each machine
    Executor {
        /// Where the scheduler listens
        #[arg(long, value_name = "HOST:PORT")]
        scheduler: String,
        /// This machine's address on a trusted network
        #[arg(long, value_name = "IP", default_value = "127.0.0.1")]
        host: IpAddr,
        /// The first of two ports to listen at; 0 picks free ones
        #[arg(long, default_value_t = 0)]
        port: u16,
        /// A setting of this machine: its threads, memory, temporary folders or keys for S3
        #[arg(short = 'D', value_name = "KEY=VALUE", value_parser = parse_setting)]
        settings: Vec<(String, String)>,
    },
}

#[derive(Args)]
pub(super) struct ShellArgs {
    #[command(flatten)]
    pub(super) session: SessionArgs,
    #[command(flatten)]
    pub(super) output: OutputArgs,
}

#[derive(Args)]
pub(super) struct RunArgs {
    #[command(flatten)]
    pub(super) source: Source,
    #[command(flatten)]
    pub(super) session: SessionArgs,
    #[command(flatten)]
    pub(super) output: OutputArgs,
    /// On Ctrl-C or SIGTERM, fire the open windows and end the job for good
    #[arg(long)]
    pub(super) drain: bool,
    /// Start over, and discard the job's checkpoint
    #[arg(long)]
    pub(super) fresh: bool,
    /// Have the cluster of this scheduler run the jobs, which must end
    #[arg(long, value_name = "HOST:PORT", conflicts_with_all = ["drain", "fresh"])]
    pub(super) cluster: Option<String>,
}

#[derive(Args)]
pub(super) struct CheckArgs {
    /// Files of SQL statements, each for a run of its own
    #[arg(value_name = "SCRIPT.sql", required = true, value_hint = ValueHint::FilePath)]
    pub(super) scripts: Vec<PathBuf>,
    #[command(flatten)]
    pub(super) session: SessionArgs,
}

#[derive(Args)]
#[group(required = true, multiple = false)]
pub(super) struct Source {
    /// The file of SQL statements
    #[arg(value_name = "SCRIPT.sql", value_hint = ValueHint::FilePath)]
    pub(super) script: Option<PathBuf>,
    /// Run these statements instead of a file
    // A script may begin with a `--` comment.
    #[arg(short = 'e', value_name = "SQL", allow_hyphen_values = true)]
    pub(super) sql: Option<String>,
}

#[derive(Args)]
pub(super) struct SessionArgs {
    /// A script to run first, such as one that declares tables
    #[arg(short = 'i', long, value_name = "INIT.sql", value_hint = ValueHint::FilePath)]
    pub(super) init: Option<PathBuf>,
    /// Where Paimon tables are kept
    #[arg(long, value_name = "DIR|URL", default_value = "./warehouse", value_hint = ValueHint::DirPath)]
    pub(super) warehouse: String,
    /// SET a setting first
    #[arg(short = 'D', value_name = "KEY=VALUE", value_parser = parse_setting)]
    pub(super) settings: Vec<(String, String)>,
}

#[derive(Args, Clone)]
pub(super) struct OutputArgs {
    /// How to print the rows of queries
    #[arg(long, value_enum, default_value_t = Format::Table)]
    pub(super) format: Format,
    /// Print each change to a query's result, with an `op` column
    #[arg(long)]
    pub(super) changelog: bool,
    /// Serve a status page, /metrics and /healthz; on loopback unless a host is given
    #[arg(long, value_name = "[HOST:]PORT")]
    pub(super) listen: Option<String>,
}

#[derive(Clone, Copy, ValueEnum)]
pub(super) enum Format {
    Table,
    Csv,
    Json,
}

fn parse_setting(argument: &str) -> Result<(String, String), &'static str> {
    let (key, value) = argument.split_once('=').ok_or("it has no `=`")?;
    Ok((key.trim().to_owned(), value.to_owned()))
}
