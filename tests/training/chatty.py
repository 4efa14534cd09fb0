"""An environment that always answers, at a length that depends on the reply, and pays for the first reply."""


class Chatty:
    def reset(self):
        self.replies = []

    def step(self, reply):
        self.replies.append(reply)
        return "Again" + "?" * (len(reply) % 4 + reply.count("2"))

    def reward(self):
        return "1" in self.replies[0]


TURNS = {"env": f"{__file__}:Chatty", "max_turns": 2, "train_max_tokens": 32, "format_weight": 0}
