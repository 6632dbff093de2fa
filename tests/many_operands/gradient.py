from tilewright.plugin import Gradient


class MixGradient(Gradient):
    saved = ("a", "b", "c")  # c is None in a call that leaves it out

    def backward(self, gradients, saved):
        a, b, c = saved["a"], saved["b"], saved["c"]
        from_square = 2 * (a if c is None else a + c) * gradients["square"]
        found = {
            "a": gradients["total"] * b + gradients["gap"] + from_square,
            "b": gradients["total"] * a - self.problem.scale * gradients["gap"],
        }
        return found if c is None else found | {"c": (gradients["total"] + from_square).sum(0)}
