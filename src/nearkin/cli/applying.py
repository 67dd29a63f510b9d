"""`nearkin apply`."""

from nearkin.cli.commands import Apply
from nearkin.cli.estimators import EstimatorCommand
from nearkin.cli.reading import read_options
from nearkin.cli.terminal import show_notices
from nearkin.files.applying import block_columns, model_blocks, open_model


class ApplyCommand(EstimatorCommand[Apply]):
    """The file may be larger than memory, so it is read and worked on while it is written."""

    shows_stages = False

    def open(self) -> None:
        options = self.options
        self.reading = read_options(options)
        self.open_outputs(options.model, options.file, keep_formulas=options.keep_formulas)
        self.output = self.outputs.table(options.out)
        self.task = f"Reading {options.model.name}"

    def work(self) -> None:
        self.model = open_model(self.options.model)
        # The threads that it was saved with suited another machine.
        self.model.set_params(n_jobs=self.options.jobs or -1)

    def write(self) -> None:
        self.bar.describe(f"Reading {self.options.file.name}")
        blocks = model_blocks(self.model, self.options.file, self.reading)
        for block, new in block_columns(self.model, blocks):
            self.output.write(block, new)
            self.bar.describe(f"{self.output.rows:,} rows done")
        self.notices = block.notices

    def show(self) -> None:
        show_notices(self.notices)
