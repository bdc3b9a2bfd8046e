from datetime import UTC, datetime

NOON = datetime(2030, 1, 15, 12, tzinfo=UTC).timestamp()


class Clock:
    """A manual clock. It also writes the time to a file, which test servers read."""

    def __init__(self, folder):
        self.file = folder / "clock"
        self.now = NOON
        self.advance(0)

    def __call__(self):
        return self.now

    def advance(self, seconds):
        self.now += seconds
        draft = self.file.with_suffix(".new")
        draft.write_text(repr(self.now))
        draft.replace(self.file)
