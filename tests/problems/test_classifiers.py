import pytest
import torch
from sklearn.metrics import roc_auc_score
from torch.nn.functional import cross_entropy

from dminimax.errors import OptionError
from dminimax.problems import AUC, Adversarial, GroupDRO, Robust
from dminimax.problems.attack import Attack

IMAGES = {"shape": (1, 8, 8), "classes": 3}
VECTORS = {"shape": (4,), "class_counts": [30, 10]}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def images(count=12):
    return torch.rand(count, 1, 8, 8), torch.arange(count) % 3


def gradients(loss, problem):
    return torch.autograd.grad(loss, list(problem.parameters()))


def over_nodes(problem, shards):
    tallies = [problem.tally(shard) for shard in shards]
    return problem.summarize({name: sum(t[name] for t in tallies) for name in tallies[0]})


@pytest.mark.parametrize("options", [{}, {"norm": "batch"}, {"model": "mlp"}])
def test_robust_matches_its_formula(options):
    problem, (inputs, labels) = Robust(**IMAGES, eta=0.3, **options).double(), images()
    torch.nn.init.normal_(problem.y, std=0.2)
    loss = problem.loss((inputs.double(), labels))
    plain = cross_entropy(problem.x(inputs + problem.y), labels) - 0.3 * problem.y.norm() ** 2
    torch.testing.assert_close(loss, plain)
    torch.testing.assert_close(gradients(loss, problem), gradients(plain, problem))


def test_pgd_finds_a_linear_models_exact_robust_accuracy():
    problem = Robust(shape=(6,), classes=2, bounded=False, model="linear", attack_radius=0.2)
    inputs = torch.randn(300, 6)
    with torch.no_grad():
        logits = problem.x(inputs)
        labels = (logits + 0.3 * torch.randn(300, 2)).argmax(1)
        margins = (logits[:, 1] - logits[:, 0]) * (2 * labels - 1)
        reach = 0.2 * problem.x[1].weight.diff(dim=0).abs().sum()
        shards = [[(inputs[:70], labels[:70])], [], [(inputs[70:], labels[70:])]]
        metrics = over_nodes(problem, shards)
    assert metrics == pytest.approx(
        {
            "test_accuracy": (margins > 0).double().mean().item(),
            "robust_accuracy": (margins > reach).double().mean().item(),
            "attack_radius": 0.2,
        }
    )
    assert 0 < metrics["robust_accuracy"] < metrics["test_accuracy"] < 1


def test_the_attack_keeps_its_bounds_and_leaves_the_model_alone():
    problem, (inputs, labels), seen = Robust(**IMAGES, norm="batch"), images(), []
    model = problem.x
    model[4].eval()
    model.register_forward_pre_hook(lambda _, arguments: seen.append(arguments[0]))
    problem.predict_attacked(Attack(0.1, 3, bounded=True), inputs, labels)
    attacked = seen[-1]
    assert (attacked - inputs).abs().max().item() == pytest.approx(0.1, abs=1e-6)
    assert (attacked.min(), attacked.max()) == (0, 1)
    assert model.training and not model[4].training
    assert all(parameter.grad is None for parameter in model.parameters())
    assert model[1].num_batches_tracked == 1  # for the attacked inputs alone


def test_adversarial_raises_the_loss_unless_its_radius_is_zero():
    inputs, labels = images()
    plain, attacked = Adversarial(**IMAGES, radius=0, attack_radius=0.1), Adversarial(**IMAGES)
    attacked.load_state_dict(plain.state_dict())
    torch.testing.assert_close(plain.loss((inputs, labels)), cross_entropy(plain.x(inputs), labels))
    assert attacked.loss((inputs, labels)) > plain.loss((inputs, labels)) + 0.1
    assert plain.evaluate([(inputs, labels)]) == attacked.evaluate([(inputs, labels)])


def test_no_attack_reports_no_robust_accuracy():
    assert set(Robust(**IMAGES, attack_steps=0).evaluate([images()])) == {"test_accuracy"}


def test_auc_at_its_inner_optimum_is_the_pairwise_square_loss():
    problem, inputs, labels = AUC(**VECTORS), torch.randn(40, 4), (torch.arange(40) >= 30).long()
    negative, positive = problem.x(inputs).detach()[:, 0].sigmoid().split([30, 10])
    problem.x.a.data, problem.x.b.data = positive.mean(), negative.mean()
    problem.y.data[0] = negative.mean() - positive.mean()
    # Four nodes with one class each.
    shards = zip(inputs.chunk(4), labels.chunk(4), strict=True)
    f = torch.stack([problem.loss(shard) for shard in shards]).mean()
    pairwise = (1 - positive[:, None] + negative).square().mean()
    torch.testing.assert_close(f, 0.25 * 0.75 * (pairwise - 1))
    inner = torch.autograd.grad(f, [problem.x.a, problem.x.b, problem.y])
    assert max(part.abs().item() for part in inner) < 1e-6


@pytest.mark.parametrize("spread", [0, 0.02, 1, 20])
@pytest.mark.parametrize(("positive", "chosen"), [(None, [2, 3]), (0, [0]), ([1, 3], [1, 3])])
def test_auc_from_histograms_matches_scikit_learn(spread, positive, chosen):
    problem = AUC(shape=(1,), class_counts=[1] * 4, model="linear", positive=positive)
    problem.x[1].weight.data.fill_(spread)
    labels = torch.randint(4, (500,))
    inputs = torch.randn(500, 1) + labels[:, None] / 3
    with torch.no_grad():
        shards = [[(inputs[labels == label], labels[labels == label])] for label in range(4)]
        expected = roc_auc_score(torch.isin(labels, torch.tensor(chosen)), problem.x(inputs))
        assert over_nodes(problem, [[], *shards])["auc"] == pytest.approx(expected, abs=1e-3)
        assert problem.evaluate(shards[0]) == {}


def test_group_dro_is_unbiased_when_nodes_hold_few_groups():
    problem = GroupDRO(**VECTORS, group_counts=[25, 0, 12, 3], eta=0.5)
    problem.y.data = torch.tensor([0.2, 0.0, 0.3, 0.5])
    inputs, labels = torch.randn(40, 4), torch.randint(2, (40,))
    groups = torch.tensor([0] * 25 + [2] * 12 + [3] * 3)
    shards = list(zip(inputs.chunk(4), labels.chunk(4), groups.chunk(4), strict=True))
    logits, members = problem.x(inputs), {g: groups == g for g in (0, 2, 3)}
    expected = sum(problem.y[g] * cross_entropy(logits[m], labels[m]) for g, m in members.items())
    f = torch.stack([problem.loss(shard) for shard in shards]).mean()
    uniform = torch.tensor([1, 0, 1, 1]) / 3
    torch.testing.assert_close(f, expected - 0.5 * (problem.y - uniform).norm() ** 2)

    right = (logits.argmax(1) == labels).double()
    assert over_nodes(problem, [[], *([shard] for shard in shards)]) == {
        "test_accuracy": right.mean().item(),
        "worst_group_accuracy": min(right[m].mean().item() for m in members.values()),
    }


def test_group_dro_falls_back_on_the_classes():
    problem, inputs, labels = GroupDRO(**VECTORS), torch.randn(40, 4), torch.arange(40) // 30
    problem.loss((inputs, labels)).backward()
    losses = cross_entropy(problem.x(inputs), labels, reduction="none")
    torch.testing.assert_close(
        problem.y.grad, torch.stack([losses[:30].mean(), losses[30:].mean()])
    )


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (Robust, {"eta": -1}),
        (Robust, {"attack_radius": "8/255"}),
        (Robust, {"attack_steps": -1}),
        (Adversarial, {"radius": -0.1}),
        (Adversarial, {"steps": 0}),
        (AUC, {"positive": 2}),
        (AUC, {"positive": "yes"}),
        (AUC, {"positive": [0, 1]}),
        (GroupDRO, {"eta": None}),
    ],
)
def test_bad_options_are_refused_by_name(kind, options):
    with pytest.raises(OptionError, match=f"^{next(iter(options))} "):
        kind(**(IMAGES if kind in (Robust, Adversarial) else VECTORS), **options)
