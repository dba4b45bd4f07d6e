"""Does unlabeled text help? Sort SciPy's docstrings by package, from a few labels."""

import inspect

from scipy import integrate, interpolate, linalg, ndimage, optimize

import ssljax

packages = {}
for package in integrate, interpolate, linalg, ndimage, optimize:
    for _, member in inspect.getmembers(package, callable):
        text = (member.__doc__ or "").partition("Examples")[0]  # They name the package.
        if len(text.split()) >= 40:
            packages[text] = package.__name__
texts, labels = list(packages), list(packages.values())

data = ssljax.Data.from_texts(texts, labels)
print(data)

# Hide all but 1 or 5 labels a class, and learn with and without the other texts.
learners = {"Auto": ssljax.Auto()}
comparison = ssljax.compare(learners, data, labels_per_class=[1, 5], draws=5)
print(comparison)
comparison.plot().savefig("learning_curve.png", dpi=150)
print("Saved learning_curve.png")

few = data.with_labeled([row % 15 == 0 for row in range(len(texts))])
model = ssljax.Auto().fit(few).model
print(model.predict(["Find the eigenvalues of a matrix", "Blur an image"]))
