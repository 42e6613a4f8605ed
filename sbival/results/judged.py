"""What every result with a verdict offers."""

from sbival.core.types import Verdict


class Judged:
    """A result that has a `verdict`, and prints as its summary."""

    verdict: Verdict

    @property
    def passed(self) -> bool:
        """True for "pass" alone."""
        return self.verdict == "pass"

    def assert_passed(self) -> None:
        """Make a test fail unless the verdict is "pass".

        Raises:
            AssertionError: With the summary as its message.
        """
        __tracebackhide__ = True
        if not self.passed:
            raise AssertionError(str(self))
