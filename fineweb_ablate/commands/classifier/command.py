"""The classifier command: a teacher labels documents, a student learns from them, and any classifier is tested."""

from fineweb_ablate.commands.classifier.label import label
from fineweb_ablate.commands.classifier.student import test, train
from fineweb_ablate.commands.outcome import Outcome
from fineweb_ablate.errors import UserError
from fineweb_ablate.experiment.definition import Experiment
from fineweb_ablate.workflow.documents import Documents, only_recipe


def classifier(experiment: Experiment, documents: Documents) -> Outcome:
    match experiment.config.classifier.action:
        case "label":
            return label(experiment.config, only_recipe(experiment, "classifier label"), documents)
        case "train":
            return train(experiment, documents)
        case "test":
            return test(experiment.config, documents)
    raise UserError("Say what to do: classifier label, classifier train or classifier test.")
