package declaw.platform.network.baseline_hardening

deny contains "BH-6: sending mail directly" if input.action.port == 25

deny contains "BH-7: reaching a container engine or a cluster's node" if {
	input.action.port in {2375, 2376, 2379, 10250}
}
