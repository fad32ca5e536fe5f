from tests.support import run_python


def test_the_image_pipeline_gives_the_model_what_plain_torch_does():
    options = "--batches=3", "--batch-size=4", "--side=40", "--weights=random"
    printed = run_python("examples/image_pipeline.py", *options)
    assert "stack: 12 images" in printed and "take: 12 images" in printed
    assert "torch.float32 (4, 3, 40, 40)" in printed
