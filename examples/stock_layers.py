"""The built-in networks for MNIST, into which an exported state dict loads without dminimax."""

from torch import nn

linear = nn.Sequential(nn.Flatten(), nn.Linear(784, 10))
mlp = nn.Sequential(
    nn.Flatten(),
    nn.Linear(784, 128),
    nn.Identity(),
    nn.ELU(),
    nn.Linear(128, 128),
    nn.Identity(),
    nn.ELU(),
    nn.Linear(128, 10),
)
cnn = nn.Sequential(
    nn.Conv2d(1, 16, 5, stride=3, padding=1),
    nn.Identity(),
    nn.ELU(),
    nn.Conv2d(16, 32, 3, stride=2, padding=1),
    nn.Identity(),
    nn.ELU(),
    nn.Conv2d(32, 32, 3, stride=1, padding=0),
    nn.Identity(),
    nn.ELU(),
    nn.Flatten(),
    nn.Linear(288, 10),
)
tiada_cnn = nn.Sequential(
    *(nn.Conv2d(1, 32, 8), nn.BatchNorm2d(32), nn.ELU()),
    *(nn.Conv2d(32, 64, 6), nn.BatchNorm2d(64), nn.ELU(), nn.MaxPool2d(2)),
    *(nn.Conv2d(64, 128, 5), nn.BatchNorm2d(128), nn.ELU(), nn.MaxPool2d(2)),
    *(nn.Flatten(), nn.Linear(512, 10)),
)
generator = nn.Sequential(  # gan: 50 normal latents to an image in [-1, 1]
    nn.Unflatten(1, (50, 1, 1)),
    nn.ConvTranspose2d(50, 64, 4),
    nn.GroupNorm(1, 64),
    nn.LeakyReLU(0.2),
    nn.ConvTranspose2d(64, 32, 3, stride=2, padding=1),
    nn.GroupNorm(1, 32),
    nn.LeakyReLU(0.2),
    nn.ConvTranspose2d(32, 16, 4, stride=2, padding=1),
    nn.GroupNorm(1, 16),
    nn.LeakyReLU(0.2),
    nn.ConvTranspose2d(16, 1, 4, stride=2, padding=1),
    nn.Tanh(),
)
