from buildkit.support import process


def test_a_logged_command_holds_no_login():
    env = {"CCACHE_REMOTE_STORAGE": "redis://me:p@ss@nas:6379"}
    line = process.to_paste(["ninja", "https://nas/a@b"], None, env)
    assert line == "env CCACHE_REMOTE_STORAGE=redis://***@nas:6379 ninja https://nas/a@b"
