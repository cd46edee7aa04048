"""What a model changes from call to call, its file changes too."""


def test_state(parity, parity_case, variant, parity_provider):
    parity(parity_case, checks=["state"], providers=[parity_provider], **variant)
