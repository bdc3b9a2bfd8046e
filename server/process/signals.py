"""What the operator's signals ask of a process."""

import signal
import threading


class Signals:
    """SIGTERM drains and then stops, SIGINT stops without draining, and SIGHUP reloads.

    A repeated signal changes nothing, because a worker may get each one twice: from its
    supervisor, and as a member of the process group.
    """

    def __init__(self) -> None:
        self.stopping = threading.Event()
        self.hurrying = threading.Event()
        self.reloading = threading.Event()

    def listen(self) -> None:
        for number, action in (
            (signal.SIGTERM, self.stopping.set),
            (signal.SIGINT, self.stop_now),
            (signal.SIGHUP, self.reloading.set),
        ):
            # A new thread sets the event, because the interrupted one may hold the event's lock.
            signal.signal(number, lambda *_, act=action: threading.Thread(target=act).start())
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGHUP])  # See the supervisor.

    def stop_now(self) -> None:
        self.hurrying.set()
        self.stopping.set()

    def take_reload(self) -> bool:
        """Returns True once for each request to reload."""
        if asked := self.reloading.is_set():
            self.reloading.clear()
        return asked
