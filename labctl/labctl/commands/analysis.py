"""Commands that fit and show data."""

import typer

app = typer.Typer()
