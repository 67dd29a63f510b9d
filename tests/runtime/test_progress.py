from nearkin import NearestNeighbors
from nearkin.runtime.progress import listening, stage


def test_a_listener_hears_every_row_of_a_search_and_nothing_once_muted_or_gone():
    index = NearestNeighbors().fit([[n] for n in range(1000)])
    stages, steps = [], []

    def listener(description, total):
        stages.append(total)
        return steps.append

    with listening(listener):
        index.kneighbors()
        with listening(None):
            index.kneighbors()
    index.kneighbors()
    assert (stages, sum(steps)) == ([1000], 1000)


def test_only_a_verbose_stage_prints(capsys):
    stage("Quiet", 5)(5)
    stage("Sorting", 1200, verbose=True)(1200)
    assert capsys.readouterr() == ("", "[nearkin] Sorting (1,200 steps)\n")
