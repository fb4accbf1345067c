import pytest

import jaxchoice as jc


@pytest.fixture(scope="session")
def travel():
    return jc.datasets.travel_mode()


@pytest.fixture(scope="session")
def paper_model():
    return jc.Logit(jc.datasets.TRAVEL_MODE_UTILITY)
