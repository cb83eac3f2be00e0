"""The saved view that overlays an experiment's variants."""

import wandb_workspaces.reports.v2 as panels
import wandb_workspaces.workspaces as workspaces

from fineweb_ablate.tracking.messages import AXIS


def comparison_view(
    *, entity: str, project: str, name: str, run_ids: list[str], metrics: list[str], tables: list[str]
) -> workspaces.Workspace:
    """The tables, and a chart for each metric with each variant's mean and range over its seeds.

    It lists its runs by id, so that a variant's runs at another scale or threshold never join the average.
    """

    def section(title: str, keys: list[str]) -> workspaces.Section:
        plots = [
            panels.LinePlot(title=key, x=AXIS, y=[key], groupby_aggfunc="mean", groupby_rangefunc="minmax")
            for key in keys
        ]
        return workspaces.Section(name=title, panels=[*plots], is_open=title != "Tasks")

    verdicts = [panels.WeavePanelSummaryTable(table_name=table) for table in tables]
    return workspaces.Workspace(
        entity=entity,
        project=project,
        name=name,
        sections=[
            workspaces.Section(name="Verdicts", panels=[*verdicts], is_open=True),
            section("Scores", [key for key in metrics if key.startswith("eval/")]),
            section("Training", ["train/loss", "train/gradient_norm", "train/tokens_per_second"]),
            section("Tasks", [key for key in metrics if key.startswith("tasks/")]),
        ],
        settings=workspaces.WorkspaceSettings(x_axis=AXIS, max_runs=len(run_ids)),
        runset_settings=workspaces.RunsetSettings(
            filters=[workspaces.Metric("ID").isin(run_ids)], groupby=[workspaces.Metric("Group")]
        ),
    )
