"""What one rank of a background save concludes about another that does not answer."""

from types import SimpleNamespace

import pytest

from interop.checkpoint import folder_group
from interop.errors import PeerError


@pytest.fixture
def ranks(tmp_path, monkeypatch):
    """Ranks 0 and 1. Rank 0 has entered the save, and is silent from then on."""
    monkeypatch.setattr(folder_group, "PATIENCE_SECONDS", 0.05)
    ranks = [folder_group.FolderGroup(SimpleNamespace(rank=i, size=2), tmp_path) for i in (0, 1)]
    with ranks[0]:
        pass
    return ranks


def test_a_silent_first_rank_is_taken_for_dead(ranks):
    with ranks[1], pytest.raises(PeerError, match="rank 0 has shown no sign of life"):
        ranks[1].step(lambda: None)


def test_a_half_removed_folder_means_that_the_first_rank_gave_up(ranks, tmp_path):
    (tmp_path / "alive-0").unlink()
    with ranks[1], pytest.raises(PeerError, match="rank 0 has given up"):
        ranks[1].step(lambda: None)
