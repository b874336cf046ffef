"""The output options of the simulators."""

from bayesgen.inputs.common import OptionalOut, RequiredOut, SeedOptions, ThreadOptions, prefix_option

_HELP = "Start of the name of every file written."


class TableSimulationOptions(SeedOptions, ThreadOptions):
    """The options of a simulator of tables, which Python returns whether or not they are written."""

    SHOWN_LAST = True
    out: OptionalOut = prefix_option(_HELP, required_in_shell=True)


class FileSimulationOptions(SeedOptions, ThreadOptions):
    """The options of a simulator that writes genotypes or sequences, and so needs `--out`."""

    SHOWN_LAST = True
    out: RequiredOut = prefix_option(_HELP, required=True)
