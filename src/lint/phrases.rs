//! The words that order a dispatch, and those that state something about one.

use regex::{Regex, RegexBuilder};

use super::Aspect;

#[derive(Clone, Copy)]
pub enum Language {
    English,
    Chinese,
}

/// Where an imperative can start. After anything else, the verb has a subject and describes.
const ORDER: &str = r"(?: ^\W* | [,;:—–]\s* | \b(?: then | and | first | next | now | always | please
    | immediately | finally | you\s(?:must|should|will|need\sto) )\s )";

/// A bare "agent" is as often a daemon or a product, so it needs a role or a number before it.
const AGENT: &str = r"(?: sub-?\s?agents? | (?: child | review(?:er)? | explor\w+ | research\w*
    | plan\w* | implement\w+ | test\w* | worker | general-purpose | background | parallel | fresh
    | separate | independent | specialist | \w+-(?:reviewer|writer|runner|fixer) | two | three | four | five
    | multiple | several | [2-9] )`?\sagents? | `?(?:task|agent)`?\stool | spawn_agent )";

/// What may stand between a verb and its object.
const MODIFIERS: &str = r"(?: [^\s,;:]+\s ){0,5}? [`'\x22]?";
/// After these, "subagent" only qualifies another noun.
const OTHER_NOUN: &str = r"^(?: ['’]s?\s | ['’]s\b | [-/_.]\w | \(\{ | `?\sruns | \s(?: output | result | report | finding | summar
    | response | file | definition | config | template | prompt | type | name | id\b | hook | count | transcript
    | sparingly | liberally | a?synchronously | together | only\s(?:if|when|for) ) )";

const CHINESE_ORDER: &str = r"(?: ^\W* | [，；：、,;:]\s* | 然后|接着|随后|先|再|请|必须|务必|应该|应当|需要|则|就|立即
    | 分别|并行|同时|各|每个\w{1,6} | (?:用|通过)\s?\S{1,14}\s?(?:工具)?\s? )";
const CHINESE_AGENT: &str = r"(?: 子\s?(?:代理|智能体|智能體|agent) | sub-?\s?agent
    | (?:审查|审核|评审|探索|研究|测试|独立的?|并行的?|后台)\s?(?:智能体|agent) )";

const DENIAL: &str = r"\b(?: not | never | avoid | without | instead\sof | rather\sthan | no\sneed | cannot
    | can | could | may | might | whether | how\sto | when\sto )\b | n['’]t\b
    | 不要|不得|不能|不可|不应|不用|不必|不需|不再|不会|不允许|禁止|严禁|无需|避免|[别勿]\s?(?:再|用|派|启) | 是否|如何|何时|可以|支持|负责";

/// Between a verb and "subagent", these show that the subagent is not the verb's object, or is one
/// that was introduced elsewhere.
const DETOUR: &str = r"\b(?: after | before | while | until | from | if | when | that | by | about | for )\b
    | ^\w+\s(?: all | every | the\ssub | each\ssub ) | ^(?: 用户|用于|用途|用法|开发|开始|开销 )";

const CONTEXT: &str = r"\bfresh | \bfork | \binherit | \bisolated\b | clean\sslate | from\sscratch | self-contained
    | (?: clean | new | empty | blank | own | separate | zero | no | full | same | independent | shared | your | main )
      [\s-](?:\w+\s)?(?: context | history | conversation | session )
    | (?: conversation | chat | session )(?:'s)?\s(?: history | context ) | (?: this | the )\sconversation
    | 全新|继承|繼承|分叉|分岔|自包含|隔离 | fork | fresh | (?:干净|独立|空白|空|零|无|完整|新|当前|共享|自己)的?(?:上下文|对话|会话)
    | (?:对话|会话|聊天)(?:历史|史|记录)";

/// Handing over a task (任务, 工作) names no input.
const INPUTS: &str = r"\b(?: giv(?:e|es|en|ing) | pass(?:es|ed|ing)?\s(?:it|them|in|only|the|each) | provid(?:e|es|ed|ing)
    | hand(?:ing)?\s(?:it|them|over) | suppl(?:y|ied) | receiv(?:e|es|ing) | feed | attach | inputs? | includ(?:e|ing)
    | with\s(?:only|just|the|this|these) | (?:gets|sees|reads)\s | only\sthe | prompt\s?[:=] | as\s(?:its\s|the\s)?prompt | brief\sit | point\sit )
    | \w\.(?:md|txt|json|ya?ml|toml|diff|patch|rs|py|[jt]sx?|go)(?-u:\b) | `[^`\s]*/[^`\s]*` | \$ARGUMENTS | \{\{?\w+\}
    | 提供|传入|传给|传递|输入|輸入|附上|附带|给它|给他|给完整|只给|仅给|交给它|接收|只读取|只能看|包含|简报|把.{0,30}[^务作](?:交给|发给)";

const OUTPUT: &str = r"\b(?: return(?:s|ing)? | outputs? | respond(?:s|ing)? | repl(?:y|ies|ying) | reports?\s(?:back|a|the|its|their|each|only)
    | format(?:ted)? | schema | json | yaml | as\sa\s(?:\w+\s)?(?:list|table) | verdict | deliverables? | output_schema
    | digest | summari[sz]e | (?: this | as | as\sits | as\sthe )\sprompt
    | (?: write | writes | save | saves )\s(?:\w+\s){0,3}(?:to|in)\b )
    | 返回|输出|輸出|回复|回报|汇报|格式|交回|产出|写入|写到|字段 | json";

const GENERAL: &str = r"\b(?: every | all | each | both | any )\s(?:\S+\s)?(?:sub-?)?agents?\b | ^\W*sub-?agents\b
    | \b(?: when | whenever )\s(?:you\s)?(?: dispatch | spawn | delegat | launch )
    | (?:所有|每个|每一个|全部|任何)的?\s?(?:子代理|子智能体|子\s?agent|sub-?agent) | 子代理(?:一律|均|都)";

pub struct Phrases {
    dispatches: [(Language, Regex); 2],
    denial: Regex,
    detour: Regex,
    quotation: Regex,
    other_noun: Regex,
    general: Regex,
    context: Regex,
    inputs: Regex,
    output: Regex,
}

impl Phrases {
    pub fn new() -> Self {
        let compile = |pattern: &str| {
            let mut builder = RegexBuilder::new(pattern);
            builder.ignore_whitespace(true).case_insensitive(true).size_limit(1 << 26);
            builder.build().expect("the patterns are constants")
        };
        let english = format!(
            r"{ORDER} (?P<verb> (?: (?: spawn | dispatch | launch | start | spin\sup | kick\soff | fire\soff | fork
                | use | run | invoke | call | ask | send | task | delegate | hand | fan\sout | assign )\s {MODIFIERS} {AGENT}
              | have\s (?:an?|one|another)\s {MODIFIERS} {AGENT}
              | (?: spawn | dispatch )\s (?:an?|one)\s agent )\b )"
        );
        let chinese = format!(
            r"{CHINESE_ORDER} (?P<verb> (?: 派|分派|委派|指派|启动|啟動|开启|拉起|调用|調用|使用|用|让|讓|开|交给|委托|spawn|fork
                | [把将][^，。；]{{1,20}}?(?:交给|派给|委托给) ) [^，。；：、]{{0,20}}? {CHINESE_AGENT} )"
        );
        Self {
            dispatches: [
                (Language::English, compile(&english)),
                (Language::Chinese, compile(&chinese)),
            ],
            denial: compile(DENIAL),
            detour: compile(DETOUR),
            quotation: compile(r#" "[^"]*\s[^"]*" | “[^”]*” | 「[^」]*」 | `[^`\s]+\s[^`]*` "#),
            other_noun: compile(&format!(
                r"{OTHER_NOUN} | ^\s?(?: 的|时|後|后|之前|之后|前|返回的|配置|定义|模式|机制|功能 )"
            )),
            general: compile(GENERAL),
            context: compile(CONTEXT),
            inputs: compile(INPUTS),
            output: compile(OUTPUT),
        }
    }

    /// The language in which `sentence` orders a dispatch, if it does.
    pub fn dispatch(&self, sentence: &str) -> Option<Language> {
        if sentence.ends_with(['?', '？']) {
            return None;
        }
        let sentence = self.quotation.replace_all(sentence, "…");
        let is_order = |found: regex::Captures| {
            let verb = found.name("verb").expect("each pattern has one");
            // A condition ends at its comma: "If you cannot tell, spawn…" is still an order.
            let clause =
                sentence[..verb.start()].rsplit([',', ';', '，', '；']).next().unwrap_or_default();
            !self.denial.is_match(clause)
                && !self.denial.is_match(verb.as_str())
                && !self.detour.is_match(verb.as_str())
                && !self.other_noun.is_match(&sentence[verb.end()..])
        };
        let orders = |(_, pattern): &&(_, Regex)| pattern.captures_iter(&sentence).any(is_order);
        self.dispatches.iter().find(orders).map(|(language, _)| *language)
    }

    /// Whether `sentence` is about every subagent.
    pub fn is_general(&self, sentence: &str) -> bool {
        self.general.is_match(sentence)
    }

    pub fn states(&self, text: &str, aspect: Aspect) -> bool {
        match aspect {
            Aspect::Context => self.context.is_match(text),
            Aspect::Inputs => self.inputs.is_match(text),
            Aspect::Output => self.output.is_match(text),
        }
    }
}
