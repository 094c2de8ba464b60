//! The table of key formats. Where marks collide, the earlier format is tried first.

use super::providers::*;
use super::{Provider, checks};
use crate::detect::DataType;

/// A key is its head, if it has one, then one of its marks, then its tail.
pub struct Format {
    pub rule: &'static str,
    pub kind: &'static DataType,
    pub provider: Option<&'static Provider>,
    /// An ASCII regular expression, as the tail is.
    pub head: &'static str,
    /// Fixed strings of two bytes or more, with spaces between them.
    pub marks: &'static str,
    pub tail: &'static str,
    pub check: fn(&[u8]) -> bool,
}

#[rustfmt::skip]
pub static FORMATS: &[Format] = &[
    // Models
    key("anthropic-key", ANTHROPIC, "sk-ant-", r"[a-z]{3,6}\d\d-[\w-]{20,}"),
    key("openrouter-key", OPENROUTER, "sk-or-v1-", r"[0-9a-f]{64}"),
    key("langfuse-key", LANGFUSE, "sk-lf-", r"[0-9a-f-]{36}"),
    key("openai-project-key", OPENAI, "sk-proj- sk-svcacct- sk-admin- sk-None-", r"[\w-]{20,}"),
    key("deepseek-key", DEEPSEEK, "sk-", r"[0-9a-f]{32}"),
    key("openai-key", OPENAI, "sk-", r"[[:alnum:]]{20}T3BlbkFJ[[:alnum:]]{20}"),
    key("sk-key", NOBODY, "sk-", r"[\w-]{20,}").checked(checks::random),
    key("google-api-key", GOOGLE, "AIza", r"[\w-]{35}"),
    key("hugging-face-token", HUGGING_FACE, "hf_ api_org_", r"[[:alnum:]]{34,40}"),
    key("groq-key", GROQ, "gsk_", r"[[:alnum:]]{48,56}"),
    key("xai-key", XAI, "xai-", r"[[:alnum:]]{70,120}"),
    key("perplexity-key", PERPLEXITY, "pplx-", r"[[:alnum:]]{40,56}"),
    key("replicate-token", REPLICATE, "r8_", r"[[:alnum:]]{37}"),
    key("cerebras-key", CEREBRAS, "csk-", r"[a-z0-9]{48}"),
    key("fireworks-key", FIREWORKS, "fw_", r"[[:alnum:]]{22,26}").checked(checks::random),
    key("together-key", TOGETHER, "tgp_v1_", r"[\w-]{43}"),
    key("nvidia-key", NVIDIA, "nvapi-", r"[\w-]{60,70}"),
    key("elevenlabs-key", ELEVENLABS, "sk_", r"[0-9a-f]{48}"),
    key("langsmith-key", LANGSMITH, "lsv2_pt_ lsv2_sk_", r"[0-9a-f]{32}_[0-9a-f]{10}"),
    key("pinecone-key", PINECONE, "pcsk_", r"\w{60,80}"),
    key("tavily-key", TAVILY, "tvly-", r"(dev-|prod-)?[[:alnum:]]{32,}"),
    key("firecrawl-key", FIRECRAWL, "fc-", r"[0-9a-f]{32}"),
    key("jina-key", JINA, "jina_", r"[\w-]{60}").checked(checks::random),
    key("wandb-key", WANDB, "wandb_v1_", r"\w{70,}"),
    // Clouds and hosting
    key("aws-access-key-id", AWS, "AKIA ASIA ABIA ACCA", r"[A-Z0-9]{16}"),
    key("aws-bedrock-key", AWS, "ABSKQmVkcm9ja0FQSUtleS bedrock-api-key-", r"[[:alnum:]+/]{60,}=*"),
    key("google-oauth-secret", GOOGLE, "GOCSPX-", r"[\w-]{28}"),
    key("google-access-token", GOOGLE, "ya29.", r"([a-z]\.)?[\w-]{30,}"),
    key("google-refresh-token", GOOGLE, "1//0", r"[\w-]{40,}").checked(checks::random),
    key("azure-client-secret", AZURE, "7Q~ 8Q~", r"[\w~.-]{31,34}").after(r"[\w~.-]{3}"),
    key("azure-key", AZURE, "JQQJ9", r"[[:alnum:]]{27}").after("[[:alnum:]]{52}"),
    key("azure-storage-key", AZURE, "+ASt", r"[[:alnum:]+/]{5}[AQgw]==").after("[[:alnum:]+/]{76}"),
    key("alibaba-access-key-id", ALIBABA_CLOUD, "LTAI", r"[[:alnum:]]{16,20}").checked(checks::random),
    key("tencent-secret-id", TENCENT_CLOUD, "AKID", r"[[:alnum:]]{32}").checked(checks::random),
    key("yandex-key", YANDEX_CLOUD, "AQVN", r"[\w-]{35,38}").checked(checks::random),
    key("digitalocean-token", DIGITALOCEAN, "dop_v1_ doo_v1_ dor_v1_", r"[0-9a-f]{64}"),
    key("cloudflare-origin-key", CLOUDFLARE, "v1.0-", r"[0-9a-f]{24}-[0-9a-f]{146}"),
    key("heroku-key", HEROKU, "HRKU-", r"[\w-]{36,60}"),
    key("fly-token", FLY_IO, "fo1_ fm1a_ fm1r_ fm2_", r"[\w+/-]{43,}=*").checked(checks::random),
    key("netlify-token", NETLIFY, "nfp_ nfc_ nfo_", r"[[:alnum:]]{36}"),
    key("vercel-token", VERCEL, "vcp_ vck_ vci_ vca_ vcr_", r"[[:alnum:]]{50,60}"),
    key("render-key", RENDER, "rnd_", r"[[:alnum:]]{28}").checked(checks::random),
    key("tailscale-key", TAILSCALE, "tskey-", r"[a-z]+-[[:alnum:]]{8,}-[[:alnum:]]{20,}"),
    // Code, packages and builds
    key("github-token", GITHUB, "ghp_ gho_ ghu_ ghs_ ghr_", r"[[:alnum:]]{36}").checked(checks::crc_base62),
    key("github-refresh-token", GITHUB, "ghr_", r"[[:alnum:]]{76}"),
    key("github-fine-grained-token", GITHUB, "github_pat_", r"\w{82}"),
    key("gitlab-routable-token", GITLAB, "glpat- glrt-", r"[\w-]{27,300}(\.[0-9a-z]{2})?\.[0-9a-z]{9}").checked(checks::crc_base36),
    key("gitlab-token", GITLAB, "glpat- gldt- glrt- glptt- gloas- glcbt- glagent- glsoat-", r"[\w-]{20,}"),
    key("gitlab-runner-registration", GITLAB, "GR1348941", r"[\w-]{20}"),
    key("atlassian-token", ATLASSIAN, "ATATT3 ATCTT3", r"[\w=-]{100,}"),
    key("bitbucket-app-password", ATLASSIAN, "ATBB", r"[[:alnum:]]{32}").checked(checks::random),
    key("npm-token", NPM, "npm_", r"[[:alnum:]]{36}").checked(checks::crc_base62),
    key("pypi-token", PYPI, "pypi-AgE", r"[\w-]{50,}"),
    key("rubygems-key", RUBYGEMS, "rubygems_", r"[0-9a-f]{48}"),
    key("crates-token", CRATES, "cio", r"[[:alnum:]]{32}").checked(checks::random),
    key("nuget-key", NUGET, "oy2", r"[a-z0-9]{43}"),
    key("clojars-token", CLOJARS, "CLOJARS_", r"[0-9a-f]{60}"),
    key("docker-token", DOCKER, "dckr_pat_ dckr_oat_", r"[\w-]{27,}"),
    key("jfrog-key", JFROG, "AKCp cmVmdGtuOj", r"[[:alnum:]]{54,69}"),
    key("circleci-token", CIRCLECI, "CCIPAT_ CCIPRJ_", r"[[:alnum:]]{20,24}_[0-9a-f]{40}"),
    key("buildkite-token", BUILDKITE, "bkua_", r"[0-9a-f]{40}"),
    key("sonar-token", SONAR, "squ_ sqp_ sqa_", r"[0-9a-f]{40}"),
    key("sourcegraph-token", SOURCEGRAPH, "sgp_", r"([0-9a-f]{16}_|local_)?[0-9a-f]{40}"),
    key("pulumi-token", PULUMI, "pul-", r"[0-9a-f]{40}"),
    key("terraform-token", HASHICORP, ".atlasv1.", r"[\w-]{60,70}").after("[[:alnum:]]{14}"),
    key("vault-token", HASHICORP, "hvs. hvb. hvr.", r"[\w-]{24,}").checked(checks::random),
    key("doppler-token", DOPPLER, "dp.pt. dp.st. dp.sa. dp.ct.", r"([a-z0-9_-]{2,35}\.)?[[:alnum:]]{40,44}"),
    key("1password-token", ONE_PASSWORD, "ops_eyJ", r"[\w+/-]{100,}=*"),
    key("postman-key", POSTMAN, "PMAK-", r"[0-9a-f]{24}-[0-9a-f]{34}"),
    // Data and monitoring
    key("databricks-token", DATABRICKS, "dapi", r"[0-9a-f]{32}(-\d)?"),
    key("supabase-token", SUPABASE, "sbp_", r"[0-9a-f]{40}"),
    key("supabase-secret-key", SUPABASE, "sb_secret_", r"[\w-]{31,}"),
    key("planetscale-token", PLANETSCALE, "pscale_tkn_ pscale_pw_ pscale_oauth_", r"[\w-]{32,64}"),
    key("neon-key", NEON, "napi_", r"[a-z0-9]{64}"),
    key("prefect-key", PREFECT, "pnu_ pnb_", r"[[:alnum:]]{36}"),
    key("grafana-service-token", GRAFANA, "glsa_", r"[[:alnum:]]{32}_[0-9a-f]{8}").checked(checks::crc_hex),
    key("grafana-cloud-token", GRAFANA, "glc_eyJ", r"[[:alnum:]+/]{32,}=*"),
    key("sentry-user-token", SENTRY, "sntryu_", r"[0-9a-f]{64}"),
    key("sentry-organisation-token", SENTRY, "sntrys_eyJ", r"[[:alnum:]+/]{30,}={0,2}_[[:alnum:]+/]{43}"),
    key("new-relic-key", NEW_RELIC, "NRAK- NRII- NRAA-", r"[\w-]{27,32}"),
    key("dynatrace-token", DYNATRACE, "dt0c01.", r"[A-Z0-9]{24}\.[A-Z0-9]{64}"),
    key("posthog-key", POSTHOG, "phx_", r"[[:alnum:]]{43,52}"),
    key("mapbox-secret-token", MAPBOX, "sk.eyJ", r"[\w-]{20,}\.[\w-]{22}"),
    // Payments
    key("stripe-key", STRIPE, "sk_live_ sk_test_ rk_live_ rk_test_", r"[[:alnum:]]{20,}"),
    key("stripe-webhook-secret", STRIPE, "whsec_", r"[[:alnum:]+/]{32,}=*"),
    key("square-token", SQUARE, "sq0atp- sq0csp-", r"[\w-]{22,43}"),
    key("shopify-token", SHOPIFY, "shpat_ shpca_ shppa_ shpss_", r"[[:xdigit:]]{32}"),
    key("flutterwave-key", FLUTTERWAVE, "FLWSECK- FLWSECK_TEST-", r"[0-9a-f]{32}-X"),
    key("paddle-key", PADDLE, "pdl_live_apikey_ pdl_sdbx_apikey_", r"\w{53}"),
    key("shippo-token", SHIPPO, "shippo_live_ shippo_test_", r"[0-9a-f]{40}"),
    key("easypost-key", EASYPOST, "EZAK EZTK", r"[[:alnum:]]{54}"),
    // Messages and work
    key("slack-token", SLACK, "xoxb- xoxp- xoxa- xoxr- xoxs- xoxc- xoxe-", r"\d+-[[:alnum:]-]{16,}"),
    key("slack-app-token", SLACK, "xapp-", r"\d-[A-Z0-9]+-\d+-[[:alnum:]]{32,}"),
    key("slack-webhook", SLACK, "hooks.slack.com/services/", r"T[A-Z0-9]+/B[A-Z0-9]+/[[:alnum:]]{24}"),
    key("discord-webhook", DISCORD, "discord.com/api/webhooks/", r"\d{17,20}/[\w-]{60,68}"),
    key("telegram-bot-token", TELEGRAM, ":AA", r"[\w-]{32,33}").after(r"\d{8,10}"),
    key("twilio-key", TWILIO, "SK", r"[0-9a-f]{32}"),
    key("sendgrid-key", SENDGRID, "SG.", r"[\w-]{22}\.[\w-]{43}"),
    key("mailgun-key", MAILGUN, "key-", r"[0-9a-f]{32}"),
    key("mailchimp-key", MAILCHIMP, "-us", r"\d{1,2}").after("[0-9a-f]{32}"),
    key("brevo-key", BREVO, "xkeysib- xsmtpsib-", r"[0-9a-f]{64}-[[:alnum:]]{16}"),
    key("resend-key", RESEND, "re_", r"[[:alnum:]]{8}_[[:alnum:]]{24}").checked(checks::random),
    key("notion-token", NOTION, "ntn_ secret_", r"[[:alnum:]]{43,46}").checked(checks::random),
    key("linear-key", LINEAR, "lin_api_ lin_oauth_", r"[[:alnum:]]{40,64}"),
    key("airtable-token", AIRTABLE, "pat", r"[[:alnum:]]{14}\.[0-9a-f]{64}"),
    key("figma-token", FIGMA, "figd_", r"[\w-]{40,}"),
    key("hubspot-token", HUBSPOT, "pat-na1- pat-na2- pat-eu1-", r"[0-9a-f-]{36}"),
    key("dropbox-token", DROPBOX, "sl.", r"(u\.)?[\w-]{130,}").checked(checks::random),
    key("contentful-token", CONTENTFUL, "CFPAT-", r"[\w-]{43}"),
    key("typeform-token", TYPEFORM, "tfp_", r"\w{55,62}").checked(checks::random),
    // Open formats
    key("jwt", NOBODY, "eyJ", r"[\w-]{8,}\.[\w-]*\.[\w-]{8,}(\.[\w-]{16,}\.[\w-]{16,})?").checked(checks::jwt).of(&DataType::Credential),
    key("age-identity", NOBODY, "AGE-SECRET-KEY-1", r"[0-9A-Z]{58}").checked(checks::bech32).of(&DataType::PrivateKey),
    key("encoded-private-key", NOBODY, "LS0tLS1CRUdJTi", r"[[:alnum:]+/]{100,}=*").checked(checks::encoded_private_key).of(&DataType::PrivateKey),
];

const fn key(
    rule: &'static str,
    provider: Option<&'static Provider>,
    marks: &'static str,
    tail: &'static str,
) -> Format {
    Format { rule, kind: &DataType::ApiKey, provider, head: "", marks, tail, check: checks::none }
}

impl Format {
    const fn after(self, head: &'static str) -> Self {
        Self { head, ..self }
    }

    const fn checked(self, check: fn(&[u8]) -> bool) -> Self {
        Self { check, ..self }
    }

    const fn of(self, kind: &'static DataType) -> Self {
        Self { kind, ..self }
    }
}
