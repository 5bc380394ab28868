from lidframe_example import FisherWeights

from lidframe.testing import check_component


def test_conforms():
    check_component(FisherWeights())
