"""`firebrick dev` with no observer, to measure what sampling costs. The product has no such switch."""

from firebrick.app.features import insight
from firebrick.cli import main

install = insight.install


def install_unattached(node):
    recorder = install(node)
    node.service.observer = None
    return recorder


if __name__ == "__main__":
    insight.install = install_unattached
    main()
