"""The two ways in which a command can fail. Each message is one line that names the cause."""


class BadInput(ValueError):
    """The request was refused before anything was changed or charged. Exit status 2."""


class JobFailed(RuntimeError):
    """The request was sound, but the job could not be done. Exit status 1."""


class BudgetExceeded(JobFailed):
    """The next batch would cost more shots than are left."""
