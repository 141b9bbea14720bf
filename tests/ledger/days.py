"""`python -m tests.ledger.days KUBECONFIG NAMESPACE START DAYS` adds made-up days to a ledger.

On each day, each of 30 nodes runs one job of 8 chips for 12 hours: 2,880 chip-hours.
"""

import asyncio
import sys

from npu_cluster.kube.api import connect
from npu_cluster.settings.ledger import LedgerLimits
from npu_cluster.store.ledger.shelf import WritableShelf
from npu_core.ledger.accounts import DAY
from npu_core.ledger.book import Book
from npu_core.ledger.entries import Use
from tests.ledger.entries import level, stay


def day_from(start):
    book = Book()
    for number in range(30):
        node, job = f"n{number}", f"team-{number % 3}/run-{start:.0f}-{number}"
        book.set_levels(node, [level(Use.CAPACITY, 8, node)], start)
        chips = tuple(range(8))
        book.record(
            [stay(job, start + 60, start + 60 + DAY / 2, job, node, chips, submitted=start)]
        )
        book.set_levels(node, [], start + DAY)
    return list(book.entries.values())


async def write(kubeconfig, namespace, start, days):
    async with connect(kubeconfig) as api:
        shelf = WritableShelf(api, namespace, LedgerLimits())
        await shelf.claim(start)
        for day in range(days):
            await shelf.append(day_from(start + day * DAY), start + (day + 1) * DAY)
            await shelf.tidy(lambda: ())


if __name__ == "__main__":
    asyncio.run(write(*sys.argv[1:3], float(sys.argv[3]), int(sys.argv[4])))
