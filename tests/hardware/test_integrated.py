import pytest

from wattshed_services.hardware.integrated import is_integrated


@pytest.mark.parametrize(
    ("model", "gib"),
    [
        ("AMD Radeon Graphics", 2),
        ("AMD Radeon(TM) Graphics", 0),
        ("AMD Radeon 780M Graphics", 16),
        ("AMD Radeon(TM) Vega 8 Graphics", 2),
        ("Phoenix1", 4),
        ("Cezanne [Radeon Vega Series / Radeon Vega Mobile Series]", 2),
        ("Intel(R) UHD Graphics 770", 0),
        ("", 0.5),
    ],
)
def test_built_in_graphics_are_known_by_name_or_by_their_little_memory(model, gib):
    assert is_integrated(model, int(gib * (1 << 30)))


@pytest.mark.parametrize(
    ("model", "gib"),
    [
        ("AMD Radeon Graphics", 192),
        ("Vega 10 XL/XT [Radeon RX Vega 56/64]", 8),
        ("Navi 22 [Radeon RX 6700/6700 XT / 6800M]", 12),
        ("Phoenix GeForce RTX 3060", 12),
        ("Quadro P400", 2),
        ("AMD Instinct MI300A", 128),
        ("NVIDIA GB10", 0),
        ("", 0),
    ],
)
def test_real_cards_are_not(model, gib):
    assert not is_integrated(model, gib << 30)
