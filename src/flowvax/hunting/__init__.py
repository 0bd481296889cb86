"""`hunt`: the ranked behavior findings of finite input, with or without a site baseline."""
