"""`nearkin compile`."""

from nearkin.cli.commands import Compile
from nearkin.cli.skeleton import Command
from nearkin.cli.terminal import show_status
from nearkin.precompiling import precompile
from nearkin.runtime.progress import listening


class CompileCommand(Command[Compile]):
    task = "Compiling"

    def work(self) -> None:
        with listening(self.bar.stage):
            precompile()

    def show(self) -> None:
        show_status("Compiled for this machine. No job will wait for that again.")
