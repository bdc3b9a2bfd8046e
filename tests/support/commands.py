import json

from click.testing import CliRunner

from authz_server.cli import main


class Command:
    """Runs the `authz` command in process: `authz("tokens list", exits=0)` returns its output."""

    def __init__(self, **variables):
        self._runner = CliRunner(env=variables, catch_exceptions=False)

    def __call__(self, line, *more, exits=0, typed=None):
        self.result = self._runner.invoke(main, [*line.split(), *map(str, more)], input=typed)
        assert self.result.exit_code == exits, self.result.output
        return self.result.output

    def json(self, line, *more, **options):
        self(line, *more, "--json", **options)
        return json.loads(self.result.stdout)
