"""`moorage completion`."""

from typing import Annotated, Literal

from cyclopts import Parameter

from moorage.cli.status import Status

Shell = Annotated[Literal["bash", "zsh", "fish"], Parameter(help="The shell to complete in.")]


def completion(shell: Shell, /) -> Status:
    """Print a script that completes commands, flags and ids in a shell.

    For bash, put `source <(moorage completion bash)` into `~/.bashrc`.
    """
    from moorage.cli.app import application

    print(application().generate_completion(shell=shell))
    return Status.DONE
