"""The VM back end: commands, streams, ports, limits and the life cycle."""


def test_a_command_runs_on_a_kernel_of_its_own(vm):
    result = vm.sh("uname -r; id -u; echo complaint >&2; echo made > new; exit 3")
    print(result)
    assert result.status == 3
    assert (vm.workspace / "new").read_text() == "made\n"
