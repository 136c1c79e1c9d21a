"""`python -m coherer_node` is the `coherer` command."""

from coherer_node.cli import main

main()
