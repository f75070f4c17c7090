"""Commands that make and use an index."""

from typing import Annotated

from typer import Argument, Option, Typer

import everlearn
from everlearn.cli import index_display as display
from everlearn.cli import options as o
from everlearn.cli.display import show

commands = Typer()

Index = Annotated[str, Argument(metavar="INDEX", help="A folder made by index.")]
Exact = Annotated[bool, Option("--exact", help="Scan every item, however large the index.")]
SameModel = Annotated[str | None, Option(hidden=True)]
"""The index's own encoder. Only a module from Python has to be passed, since it is not stored."""
IDS_HELP = "Ids, or paths of files or folders."


@commands.command()
def index(
    model: o.Model,
    data: o.Data,
    out: Annotated[str, Option(metavar="INDEX", help="The folder to create.")],
    text_column: o.TextColumn = None,
    label_column: o.LabelColumn = None,
    overwrite: o.Overwrite = False,
    json: o.Json = False,
) -> None:
    """Make images, texts or clips searchable."""
    result = everlearn.index(
        model, data, out, text_column=text_column, label_column=label_column, overwrite=overwrite
    )
    show(result, json, display.added)


@commands.command()
def add(
    index: Index,
    data: o.Data,
    replace: Annotated[
        bool, Option("--replace", help="Let new items take the ids of different ones.")
    ] = False,
    model: SameModel = None,
    text_column: o.TextColumn = None,
    label_column: o.LabelColumn = None,
    json: o.Json = False,
) -> None:
    """Add what is new or has changed to an index."""
    result = everlearn.add(
        index,
        data,
        model=model,
        replace=replace,
        text_column=text_column,
        label_column=label_column,
    )
    show(result, json, display.added)


@commands.command()
def search(
    index: Index,
    query: Annotated[str, Argument(metavar="QUERY", help="A file or folder; or a text.")],
    k: Annotated[int, Option("-k", "--k", help="How many to show.")] = 10,
    exact: Exact = False,
    model: SameModel = None,
    json: o.Json = False,
) -> None:
    """Find the items most like a query."""
    show(everlearn.search(index, query, k, exact=exact, model=model), json, display.found)


@commands.command()
def classify(
    index: Index,
    data: o.Data,
    exact: Exact = False,
    model: SameModel = None,
    text_column: o.TextColumn = None,
    label_column: o.LabelColumn = None,
    json: o.Json = False,
) -> None:
    """Label items by their nearest labelled ones in an index."""
    result = everlearn.classify(
        index, data, exact=exact, model=model, text_column=text_column, label_column=label_column
    )
    show(result, json, display.classified)


@commands.command()
def cluster(
    index: Index,
    count: Annotated[int | None, Option(help="How many groups. Default: suggested.")] = None,
    json: o.Json = False,
) -> None:
    """Group an index's items, and show typical members."""
    show(everlearn.cluster(index, count=count), json, display.clustered)


@commands.command()
def relabel(
    index: Index,
    label: Annotated[str, Argument(metavar="LABEL", help="The new label. '' clears it.")],
    ids: Annotated[list[str] | None, Argument(metavar="[ID...]", help=IDS_HELP)] = None,
    cluster: Annotated[int | None, Option(help="Label this cluster's unlabelled items.")] = None,
    json: o.Json = False,
) -> None:
    """Label items, or name a cluster."""
    result = everlearn.relabel(index, label, ids, cluster=cluster)
    show(result, json, lambda _: print(f"Labelled {result.count:,} items."))


@commands.command()
def remove(
    index: Index,
    ids: Annotated[list[str], Argument(metavar="ID...", help=IDS_HELP)],
    json: o.Json = False,
) -> None:
    """Take items out of an index. Their files are not touched."""
    result = everlearn.remove(index, ids)
    show(result, json, lambda _: print(f"Removed {result.count:,}; {result.total:,} are left."))


@commands.command()
def upgrade(
    index: Index,
    model: o.Model,
    data: o.Data,
    old_model: SameModel = None,
    text_column: o.TextColumn = None,
    json: o.Json = False,
) -> None:
    """Move an index to a newer encoder, even if its files are gone. DATA is any like them."""
    result = everlearn.upgrade(index, model, data, old_model=old_model, text_column=text_column)
    show(result, json, display.moved)


@commands.command()
def rollback(index: Index, model: SameModel = None, json: o.Json = False) -> None:
    """Undo the last upgrade. Run again, it undoes the rollback."""
    show(everlearn.rollback(index, model=model), json, display.moved)


@commands.command()
def serve(
    index: Index,
    host: Annotated[str, Option(help="Any but a loopback address needs a token.")] = "127.0.0.1",
    port: Annotated[int, Option(help="0 takes any free one.")] = 8000,
    token: Annotated[str | None, Option(help="Default: EVERLEARN_TOKEN, which is safer.")] = None,
    model: SameModel = None,
) -> None:
    """Search and label an index from a browser, or over HTTP."""
    everlearn.serve(index, host=host, port=port, token=token, model=model)
