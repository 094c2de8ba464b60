package declaw.platform.cmd.baseline_hardening

programs := {
	"BH-1: changing the kernel": {"insmod", "kexec", "modprobe", "rmmod"},
	"BH-2: changing namespaces or mounts": {"chroot", "mount", "nsenter", "pivot_root", "umount", "unshare"},
	"BH-3: changing the firewall": {"ip6tables", "iptables", "nft"},
	"BH-4: writing to a disk": {"fdisk", "mkfs", "mkswap", "parted", "wipefs"},
}

# `mkfs.ext4` counts as `mkfs`.
program := split(input.action.command, ".")[0]

deny contains reason if {
	some reason, names in programs
	program in names
}

deny contains "BH-4: writing to a disk" if {
	program == "dd"
	some word in input.action.args
	regex.match(`^of=/dev/(sd|vd|xvd|nvme|mem|kmem)`, word)
}

deny contains "BH-5: handing a shell to the network" if {
	program in {"nc", "ncat", "netcat"}
	some word in input.action.args
	regex.match(`^(-[a-z]*[ec]|--(sh-)?exec(=.*)?)$`, word)
}

deny contains "BH-5: handing a shell to the network" if {
	program == "socat"
	some word in input.action.args
	regex.match(`(?i)^(exec|system):`, word)
}
