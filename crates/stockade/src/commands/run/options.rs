//! The flags that shape a sandbox. The policy crate reads their values, as it does a file's.

use std::path::PathBuf;

use stockade_policy::Flags;

#[derive(clap::Args)]
pub struct Options {
    /// The policy file. Default: ./stockade.toml, once approved with `stockade policy trust`.
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
    /// A name for `exec`, `pause`, `kill` and `audit`. Default: one is made up.
    #[arg(long)]
    name: Option<String>,

    /// Allow a host, on ports 80 and 443 unless one is given. `read HOST` allows reads only.
    #[arg(long, value_name = "HOST[:PORT]|@GROUP", help_heading = "Network")]
    allow: Vec<String>,
    /// For a trusted run: open every public host, then propose the policy that the run needed.
    #[arg(long, help_heading = "Network")]
    learn: bool,
    /// Broker the vault entry NAME, else the variable NAME, to HOST. Inside, NAME holds a decoy.
    #[arg(long, value_name = "NAME@HOST", help_heading = "Network")]
    secret: Vec<String>,
    /// Open a port of the sandbox on this machine's loopback.
    #[arg(long, value_name = "[HOST_PORT:]PORT", help_heading = "Network")]
    publish: Vec<String>,
    /// Let the sandbox reach a port of this machine's loopback.
    #[arg(long, value_name = "PORT", help_heading = "Network")]
    host_port: Vec<String>,

    /// The folder to work in, at the same path inside. Default: the current folder.
    #[arg(long, value_name = "DIR", help_heading = "Files")]
    workspace: Option<PathBuf>,
    /// What becomes of writes to the workspace. Default: review, where they wait for `apply`.
    #[arg(long, value_name = "review|direct|readonly|none", help_heading = "Files")]
    workspace_mode: Option<String>,
    /// Apply the changes if the command succeeds, all but flagged files and conflicts.
    #[arg(long, help_heading = "Files")]
    apply: bool,
    /// Start on top of this workspace's newest pending changes, and take them over.
    #[arg(long = "continue", help_heading = "Files")]
    continues: bool,
    /// What takes the writes in review mode. Default: auto, an overlay where one works.
    #[arg(long, value_name = "auto|copy", help_heading = "Files")]
    review_layer: Option<String>,
    /// Share another path, read-only unless `:rw` follows.
    #[arg(long, value_name = "SRC[:DST][:rw]", help_heading = "Files")]
    mount: Vec<String>,
    /// Make another program installed under your home usable inside, as the command is.
    #[arg(long, value_name = "PROGRAM", help_heading = "Files")]
    tool: Vec<String>,
    /// Use a named home folder that persists between runs.
    #[arg(long, value_name = "NAME", help_heading = "Files")]
    home: Option<String>,

    /// Set a variable inside, or copy it from this shell. Use --secret for keys.
    #[arg(long, value_name = "K[=V]", help_heading = "Sandbox")]
    env: Vec<String>,
    /// Who the command runs as inside. Default: user.
    #[arg(long, value_name = "user|root", help_heading = "Sandbox")]
    user: Option<String>,
    /// The kind of sandbox. Default: auto.
    #[arg(long, value_name = "auto|vm|namespace", help_heading = "Sandbox")]
    isolation: Option<String>,
    /// Let a VM run without KVM. Emulation is slow, and no security boundary.
    #[arg(long, help_heading = "Sandbox")]
    emulate: bool,
    /// The root filesystem. Default: host, this machine's system folders; in a VM, base.
    #[arg(long, value_name = "NAME", help_heading = "Sandbox")]
    image: Option<String>,

    /// Record reads of workspace and credential files too. It slows every open.
    #[arg(long, help_heading = "Record")]
    trace_reads: bool,
    /// Write the sandbox's packets to a pcapng file in the state folder.
    #[arg(long, help_heading = "Record")]
    capture: bool,

    /// End the sandbox after this long, such as 10m.
    #[arg(long, value_name = "DURATION", help_heading = "Limits")]
    timeout: Option<String>,
    /// The most memory, such as 2GiB.
    #[arg(long, value_name = "SIZE", help_heading = "Limits")]
    memory: Option<String>,
    /// The most CPUs, such as 1.5.
    #[arg(long, value_name = "COUNT", help_heading = "Limits")]
    cpus: Option<String>,
    /// The most that the sandbox may write. Default: 20GiB in a VM, else no limit.
    #[arg(long, value_name = "SIZE", help_heading = "Limits")]
    disk: Option<String>,
    /// The most processes and threads. Default: 4096.
    #[arg(long, value_name = "COUNT", help_heading = "Limits")]
    processes: Option<String>,
}

impl Options {
    pub fn into_parts(self) -> (Option<PathBuf>, Flags) {
        let flags = Flags {
            allow: self.allow,
            learn: self.learn,
            secrets: self.secret,
            publish: self.publish,
            host_ports: self.host_port,
            mounts: self.mount,
            env: self.env,
            tools: self.tool,
            isolation: self.isolation,
            emulate: self.emulate,
            trace_reads: self.trace_reads,
            capture: self.capture,
            image: self.image,
            user: self.user,
            workspace_mode: self.workspace_mode,
            apply: self.apply,
            continues: self.continues,
            review_layer: self.review_layer,
            home: self.home,
            name: self.name,
            timeout: self.timeout,
            memory: self.memory,
            cpus: self.cpus,
            disk: self.disk,
            processes: self.processes,
            workspace: self.workspace,
        };
        (self.policy, flags)
    }
}
