from tests.support import run_python


def test_a_short_soak():
    run_python("-m", "tests.soak", "6")


def test_a_few_epochs_of_a_data_loader():
    run_python("-m", "tests.transfer.soak", "6", no_stderr=True)
