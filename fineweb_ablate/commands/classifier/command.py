"""The classifier command: a teacher labels documents, a student learns from them, and any classifier is tested."""

from fineweb_ablate.commands.classifier.examples import recipes_sampled
from fineweb_ablate.commands.classifier.label import label, labels_file
from fineweb_ablate.commands.classifier.student import student_folder, test, train
from fineweb_ablate.commands.destinations import Destination, if_local, inputs_of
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


def destination(experiment: Experiment) -> Destination | None:
    config = experiment.config
    settings = config.classifier
    if settings.action == "label":
        inputs = inputs_of([experiment.recipes[only_recipe(experiment, "classifier label")]], config)
        inputs += if_local("classifier.rubric", settings.rubric)
        inputs += if_local("classifier.teacher", None if settings.url else settings.teacher)
        return Destination(str(labels_file(config)), is_folder=False, inputs=inputs)
    if settings.action == "train":
        inputs = inputs_of(recipes_sampled(experiment), config)
        inputs += if_local("classifier.labels", settings.labels)
        inputs += if_local("classifier.validation", settings.validation)
        inputs += if_local("classifier.encoder", settings.encoder if settings.student == "encoder" else None)
        return Destination(str(student_folder(config)), is_folder=True, inputs=inputs)
    return None
