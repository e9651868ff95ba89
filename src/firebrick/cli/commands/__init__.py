"""One module per command, holding a click command of the same name.

`firebrick --help` imports them all, so each imports what is heavy inside its function.
"""
