import pytest
from mbc_connectors.daemon.config import MODEL_SETTINGS, Settings, read_settings
from mbc_connectors.daemon.model_factory import make_initial_model

from mbc_stream import MBC, learners

KAFKA = {"brokers": "b:1", "topic": "t"}


def test_flag_overrides_environment_and_environment_overrides_file(tmp_path):
    (tmp_path / "a.toml").write_text('\ufeffwindow = 10\nlag = 1\nmax-waiting = 7\r\nclasses = ["a,b", "c"]\n')
    environment = {"MBC_SERVE_WINDOW": "20", "MBC_SERVE_LAG": "2", "MBC_SERVE_FOLLOW": "true", "OTHER": "x"}
    settings = read_settings({"window": "30", "lag": None, "nominal": "a, b"}, environment, str(tmp_path / "a.toml"))
    assert (settings.window, settings.lag, settings.max_waiting, settings.follow) == (30, 2, 7, True)
    assert (settings.classes, settings.nominal) == (("a,b", "c"), ("a", "b"))
    assert settings.listen.startswith("127.0.0.1:")


@pytest.mark.parametrize(
    ("flags", "environment", "toml", "message"),
    [
        ({"expiry": "-1"}, {}, "", "--expiry: Expected `float` > 0"),
        ({}, {"MBC_SERVE_WINDOW": "many"}, "", "MBC_SERVE_WINDOW: Expected `int`"),
        ({}, {"MBC_SERVE_TOPICS": "t"}, "", "MBC_SERVE_TOPICS: There is no setting 'topics'. Did you mean 'topic'"),
        ({}, {}, 'mode = "keys"', "mode in .*Choose from partition, key"),
        ({}, {}, "sasl_password = hunter2", "is not TOML"),
        ({}, {}, 'sasl_password = ["hunter2"]', "sasl_password in"),
        ({"roles": "body"}, {}, "", "--roles: 'body' is not COLUMN=ROLE"),
        ({}, {}, 'roles = {body = "txt"}', "roles in .*The roles are number, category"),
        ({"roles": "a=text", "classes": "a"}, {}, "", "which is a class"),
        ({"roles": "a=text", "model": "m"}, {}, "", "roles requires model to be unset"),
        ({"learner": "tree-tree", "model": "m"}, {}, "", "learner requires model to be unset"),
        ({"brokers": "b:1"}, {}, "", "brokers requires topic"),
        ({"exactly_once": True}, {}, "", "exactly_once requires brokers"),
        (KAFKA | {"http": True}, {}, "", "http requires brokers to be unset"),
        ({"http": True, "file": "a"}, {}, "", "file requires http to be unset"),
        ({}, {}, 'token = "hunter2"', "Set MBC_SERVE_TOKEN"),
        ({"costs": "nowhere"}, {}, "", "costs names nowhere"),
        ({"mode": "replica"}, {}, "", "mode='replica' requires brokers"),
        (KAFKA | {"mode": "learner", "lag": "1"}, {}, "", "lag requires mode partition or key"),
        (KAFKA | {"predictions_topic": "t"}, {}, "", "topic and predictions_topic|predictions_topic and topic"),
        (KAFKA | {"topic": "a b"}, {}, "", "--topic"),
        (KAFKA, {"MBC_SERVE_SASL_PASSWORD": "hunter2"}, "", "sasl_password requires security_protocol"),
        (KAFKA | {"security_protocol": "SASL_SSL"}, {}, "", "requires sasl_username and sasl_password"),
        (KAFKA | {"security_protocol": "SSL", "ssl_cafile": "nowhere"}, {}, "", "ssl_cafile names nowhere"),
    ],
)
def test_error_names_the_invalid_setting_and_omits_secrets(tmp_path, flags, environment, toml, message):
    (tmp_path / "a.toml").write_text(toml)
    with pytest.raises(ValueError, match=message) as error_info:
        read_settings(flags, environment, str(tmp_path / "a.toml"))
    assert "hunter2" not in str(error_info.value)


def test_roles_are_pairs_in_a_flag_and_a_table_in_the_file(tmp_path):
    (tmp_path / "a.toml").write_text('roles = {"a,b" = "text", "c=d" = "time"}')
    assert read_settings({}, {}, str(tmp_path / "a.toml")).roles == {"a,b": "text", "c=d": "time"}
    assert read_settings({"roles": "a=text, b = ignored"}, {}, None).roles == {"a": "text", "b": "ignored"}


def test_repr_omits_secrets():
    login = {"security_protocol": "SASL_SSL", "sasl_username": "me"}
    assert "hunter2" not in repr(read_settings(KAFKA | login, {"MBC_SERVE_SASL_PASSWORD": "hunter2"}, None))


def test_default_settings_give_the_default_model():
    model = make_initial_model(Settings())
    expected = MBC()
    for name in MODEL_SETTINGS:
        assert getattr(model, name) == getattr(expected, name)


def test_model_settings_from_each_source_reach_the_model(tmp_path):
    (tmp_path / "a.toml").write_text("discriminative = false\nseed = 7")
    flags = {"learner": "order-search:max_treewidth=2,restarts=0"}
    model = make_initial_model(read_settings(flags, {"MBC_SERVE_THRESHOLD": "20.5"}, str(tmp_path / "a.toml")))
    assert (model.discriminative, model.seed, model.threshold) == (False, 7, 20.5)
    assert (type(model.learner), model.learner.max_treewidth) == (learners.OrderSearch, 2)


@pytest.mark.parametrize(("name", "value"), [("learner", "tree-tre"), ("threshold", "0")])
def test_invalid_model_setting_is_rejected_at_startup(name, value):
    with pytest.raises(ValueError, match=name):
        make_initial_model(read_settings({name: value}, {}, None))
