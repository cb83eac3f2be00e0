"""What a command has computed and what it has reused, for its JSON output."""

from dataclasses import dataclass, field

from fineweb_ablate.store.tasks import Task


@dataclass
class WorkLog:
    # Each maps a task's key to its label.
    computed: dict[str, str] = field(default_factory=dict)
    reused: dict[str, str] = field(default_factory=dict)

    def note_reuse(self, task: Task) -> None:
        """Note a stored result, which also stands for the work that led to it."""
        if task.key not in self.computed and task.key not in self.reused:
            self.reused[task.key] = task.label
            for need in task.needs:
                self.note_reuse(need)

    def as_json(self) -> dict[str, list[str]]:
        return {
            "computed": list(self.computed.values()),
            "reused": [label for key, label in self.reused.items() if key not in self.computed],
        }
