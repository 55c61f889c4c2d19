import pytest

from narm_dist import NarmError
from narm_dist.config import Config, load_config, parse_setting, preset_names


def test_the_default_preset_names_every_key_and_the_others_load():
    sections = {name: field.annotation for name, field in Config.model_fields.items() if name != "seed"}
    assert set(load_config().flat()) == {
        "seed",
        *(f"{s}.{k}" for s, kind in sections.items() for k in kind.model_fields),
    }
    assert {name: load_config(name).has_network for name in preset_names()} == {
        **dict.fromkeys(["narm", "narm-global", "narm-local", "narm-paper", "hybrid"], True),
        **dict.fromkeys(["gru4rec", "gru4rec-dwell", "improved-gru4rec", "parallel-rnn", "hgru4rec"], True),
        **dict.fromkeys(["bpr-mf", "fpmc"], True),
        **dict.fromkeys(["pop", "s-pop", "item-knn", "session-knn", "session-knn-recency"], False),
    }


def test_settings_override_a_file_which_overrides_its_preset(tmp_path):
    (tmp_path / "mine.yaml").write_bytes(
        b"\xef\xbb\xbfextends: narm-local\r\ntrain: {epochs: 2, clip: 1}\r\n"
    )
    config = load_config(
        tmp_path / "mine.yaml", dict(map(parse_setting, ["train.clip=1e-3", "evaluation.cutoffs=[1,7]"]))
    )
    assert (config.model.form, config.model.embedding, config.train.epochs) == ("local", 50, 2)
    assert (config.train.clip, config.evaluation.cutoffs) == (0.001, [1, 7])


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ("train.epoch=3", "Did you mean train.epochs"),
        ("train.epochs=0", "train.epochs cannot be 0"),
        ("loss.kind=fast", "'auto', 'full', 'sampled', 'bpr'"),
        ("train.learning_rate=.nan", "finite"),
        ("model.hidden_dropout=1", "less than 1"),
        ("hybrid.form=weighted", "needs a baseline"),
        ("seed=[", "not valid YAML"),
        ("seed", "KEY=VALUE"),
    ],
)
def test_a_bad_setting_is_named(setting, cause):
    with pytest.raises(NarmError, match=cause):
        load_config(settings=dict([parse_setting(setting)]))


@pytest.mark.parametrize(
    ("text", "cause"), [("- a", "keys and values"), ("extends: x", "extends 'x'"), ("lr: 1", "'lr'")]
)
def test_a_bad_file_is_named(tmp_path, text, cause):
    (tmp_path / "mine.yaml").write_text(text)
    with pytest.raises(NarmError, match=cause):
        load_config(tmp_path / "mine.yaml")
