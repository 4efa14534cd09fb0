def test_training_lifts_a_tiny_model(rlvr, run):
    r = rlvr("eval")
    print(r.out, r.err, (run / "metrics.jsonl").read_text())
    assert 0
