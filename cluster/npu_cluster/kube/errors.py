"""Apart from the web server, so that a command which serves nothing need not import that."""


class ListenError(Exception):
    """The message names the address, the cause and the fix."""
