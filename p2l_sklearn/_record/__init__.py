"""The certificate, and the mathematics behind its bounds.

The *certifying rows* are the n rows that were kept out of pretraining. The *picks* are
the k of them that the model was trained on or that count against it. The *risk* is the
chance that a new row fails, and a *table* bounds it for each possible k.
"""
