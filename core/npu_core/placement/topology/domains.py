"""A tree of domains that counts how many more runs of ranks each one can hold."""

from dataclasses import dataclass, field

from npu_core.placement.topology.levels import Key

# Room is counted four ways, from the most sparing to the least. The first three leave out
# shunned nodes, and keep all, half or none of each innermost domain's spare nodes.
GRADES = range(4)
CLEAN, ANY = 2, 3


@dataclass(eq=False, slots=True)
class Domain:
    """`supply` and `owed` count pods in an innermost domain, and whole inner runs in the others."""

    key: Key
    parent: "Domain | None" = None
    per_run: int = 1  # how many of those one whole run of this level takes
    children: dict[Key, "Domain"] = field(default_factory=dict)
    supply: list[int] = field(default_factory=lambda: [0] * len(GRADES))
    owed: int = 0
    room: list[int] = field(default_factory=lambda: [0] * len(GRADES))  # in whole runs
    usable: int = 0  # pods that its nodes could take
    preferred: float = 0.0  # of those, how many its members' preferred node affinity favours
    taken: int = 0  # pods of this plan
    related: int = 0  # nodes that run related jobs
    latest: "tuple[Domain, int] | None" = None  # the child that was chosen last, and its grade

    @property
    def free(self) -> int:
        return self.usable - self.taken

    @property
    def path(self) -> list["Domain"]:
        """From the outermost level down to this one."""
        return [*self.parent.path, self] if self.parent else []

    def has_room(self, amount: int, grade: int) -> bool:
        return self.supply[grade] - self.owed >= amount

    def owe(self, amount: int) -> None:
        """Also brings the supply of the domains above up to date."""
        self.owed += amount
        domain = self
        while parent := domain.parent:
            room = [max(0, each - domain.owed) // domain.per_run for each in domain.supply]
            if room == domain.room:
                break
            for grade in GRADES:
                parent.supply[grade] += room[grade] - domain.room[grade]
            domain.room, domain = room, parent

    def overdrawn(self, grade: int = ANY) -> "Domain | None":
        """The nearest of this domain and those above it that owes more than it has."""
        domain: Domain | None = self
        while domain and domain.has_room(0, grade):
            domain = domain.parent
        return domain
