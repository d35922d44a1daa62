"""Wake-sleep: a generative net and a recognition net, each trained on the other's samples."""

import matplotlib.pyplot as plt
import numpy as np

import pgm
import pgm_models

# Each 3 by 3 picture shows any of three horizontal bars, with 2% of its pixels flipped.
rng = np.random.default_rng(0)
bars = rng.random((1000, 3)) < 0.4
pixels = (np.repeat(bars, 3, axis=1) ^ (rng.random((1000, 9)) < 0.02)).astype(int)
train, test = pixels[:500], pixels[500:]

layers = [4, 9]
generative, recognition = pgm_models.sigmoid_belief_net(layers), pgm_models.recognition_net(layers)
fit = pgm.learn.wake_sleep(generative, recognition, {"v": train}, max_iter=200, rng=0)

# The net is small, so its exact likelihood is at hand. It should far exceed independent pixels'.
score = pgm.JunctionTree(fit.model).log_likelihoods({"v": test}).mean()
on = train.mean(axis=0)
independent = np.log(np.where(test, on, 1 - on)).sum(axis=1).mean()
print(f"held-out nats a picture: {score:.2f}, and {independent:.2f} for independent pixels")
assert score > independent + 2

draws = pgm.sample(fit.model, 12, rng=0)
dreams = np.column_stack([draws[f"v[{pixel}]"] for pixel in range(9)]).astype(int)
figure, axes = plt.subplots(2, 12, figsize=(8, 1.6), layout="constrained")
for row, label, pictures in zip(axes, ["data", "model"], [test[:12], dreams], strict=True):
    row[0].set_ylabel(label)
    for ax, picture in zip(row, pictures, strict=True):
        ax.imshow(picture.reshape(3, 3), cmap="Greys", vmin=0, vmax=1, interpolation="none")
        ax.set(xticks=[], yticks=[])
figure.savefig("wake-sleep.svg")
