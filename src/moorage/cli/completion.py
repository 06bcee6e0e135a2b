"""`moorage completion`."""

from typing import Annotated, Literal

from cyclopts import Parameter

from moorage.cli.status import Status

Shell = Annotated[Literal["bash", "zsh", "fish"], Parameter(help="The shell to complete in.")]


def completion(shell: Shell, /) -> Status:
    """Print a script that completes commands, flags and ids in a shell.

    Load it as the shell starts: `source <(moorage completion bash)`, the same for zsh, or
    `moorage completion fish | source`.
    """
    from moorage.cli.app import application

    print(application().generate_completion(shell=shell))
    if shell == "zsh":
        print("compdef _cyclopts_moorage moorage")  # The script alone only defines the function.
    return Status.DONE
