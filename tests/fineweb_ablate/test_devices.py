import pytest
import torch

from fineweb_ablate.errors import UserError
from fineweb_ablate.experiment.executor import ExecutorConfig
from fineweb_ablate.stages.devices import check_devices, choose_device


@pytest.mark.parametrize(
    ("works", "gpus", "precision", "message"),
    [(False, 8, "bf16", "torch can use 0"), (True, 16, "bf16", "torch can use 8"), (True, 1, "fp8", "than the A100")],
)
def test_cards_that_cannot_serve_are_refused(monkeypatch, request, works, gpus, precision, message):
    cards = {"is_available": works, "device_count": 8, "get_device_capability": (8, 0), "get_device_name": "A100"}
    for name, answer in cards.items():
        monkeypatch.setattr(torch.cuda, name, lambda answer=answer: answer)
    choose_device.cache_clear()
    request.addfinalizer(choose_device.cache_clear)
    with pytest.raises(UserError, match=message):
        check_devices(ExecutorConfig("local", None, 1, "auto", gpus, 1, ("srun",)), precision)
