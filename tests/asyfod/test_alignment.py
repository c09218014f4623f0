import pytest
import torch

from asyfod.alignment import Alignment
from asyfod.division import Division
from fsda_core.ops import mmd

SIMILAR, DISSIMILAR, TARGET = [0, 1], [2, 3, 4], [5, 6]  # and row 7 is in no set
DIVISION = Division(
    *(torch.isin(torch.arange(8), torch.tensor(rows)) for rows in (SIMILAR, DISSIMILAR, TARGET))
)


@pytest.mark.parametrize(
    ("settings", "first", "second", "moved"),
    [
        ({}, DISSIMILAR, SIMILAR + TARGET, DISSIMILAR),
        ({"target_set": "target"}, DISSIMILAR, TARGET, DISSIMILAR),
        ({"target_set": "similar"}, DISSIMILAR, SIMILAR, DISSIMILAR),
        ({"source_set": "similar", "target_set": "target"}, SIMILAR, TARGET, SIMILAR),
        ({"max_instances": 2}, [2, 4], [0, 5], [2, 4]),
        *(
            (
                {"source_set": "source", "target_set": "target", "stop_gradient": side},
                SIMILAR + DISSIMILAR,
                TARGET,
                moved,
            )
            for side, moved in (
                ("target", SIMILAR + DISSIMILAR),
                ("source", TARGET),
                ("none", SIMILAR + DISSIMILAR + TARGET),
            )
        ),
    ],
)
def test_each_row_of_tables_4_and_5_compares_and_moves_its_sets(settings, first, second, moved):
    torch.manual_seed(0)
    embeddings = torch.randn(8, 5, requires_grad=True)
    loss = Alignment(**settings)(embeddings, DIVISION)
    loss.backward()
    torch.testing.assert_close(loss, mmd(embeddings[first], embeddings[second]))
    assert embeddings.grad.any(dim=1).nonzero()[:, 0].tolist() == moved
