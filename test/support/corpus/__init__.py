"""A corpus of pairs of runs on pretrained models, with the verdict that each pair should get.

`plan` lists the pairs, `record` has `worker` make their dumps, and `score` judges them.
"""
