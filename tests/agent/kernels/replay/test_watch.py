from lambda_discrepancy.agent.kernels.replay.watch import Watch


class Options(dict):
    __getattr__ = dict.__getitem__  # which raises KeyError for any other name


def test_a_dict_that_is_read_by_attribute_is_followed():
    options, watch = Options(scale=2), Watch()

    def scale(options=options):
        return options.scale

    assert watch.call(scale) == 2
    assert watch.changed() is None
    options["scale"] = 3
    assert watch.changed() == "options"


def test_what_an_import_does_is_not_the_functions_doing(tmp_path, monkeypatch):
    (tmp_path / "imported_late.py").write_text("import time\nBEGAN = time.time()\nSCALE = 2\n")
    monkeypatch.syspath_prepend(tmp_path)

    def scale():
        import imported_late

        return imported_late.SCALE

    watch = Watch()
    assert (watch.call(scale), watch.impure, watch.changed()) == (2, None, None)
