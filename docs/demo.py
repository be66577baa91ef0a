"""Fit both estimators, and set each certificate beside the error on unseen rows.

The unseen rows are only for this comparison. The certificates do not use them.
"""

import numpy as np
from sklearn.datasets import load_diabetes, load_digits
from sklearn.linear_model import Ridge
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from p2l_sklearn import P2LClassifier, P2LRegressor

X, X_new, y, y_new = train_test_split(*load_digits(return_X_y=True), random_state=0)
classifier = P2LClassifier(make_pipeline(StandardScaler(), SVC(C=10)), random_state=0)
classifier.fit(X, y)
print("Handwritten digits, SVC")
print(classifier.certificate_)
print(f"Misclassified among {len(y_new)} unseen rows: ", end="")
print(f"{1 - classifier.score(X_new, y_new):.4f}\n")

X, X_new, y, y_new = train_test_split(*load_diabetes(return_X_y=True), random_state=0)
regressor = P2LRegressor(make_pipeline(StandardScaler(), Ridge()), random_state=0)
lower, upper = regressor.fit(X, y).predict_interval(X_new)
print("Diabetes progression, ridge regression")
print(regressor.certificate_)
print(f"Outside the interval among {len(y_new)} unseen rows: ", end="")
print(f"{np.mean((y_new < lower) | (y_new > upper)):.4f}")
