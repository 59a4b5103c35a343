// Token estimates, compared with counts from gpt-tokenizer 4.1.2. An underestimate lets a request exceed its budget.
import assert from 'node:assert/strict';
import { createHash } from 'node:crypto';
import { test } from 'node:test';
import { createClerkAgent } from '../support/governed.mjs';

/** Deterministic pseudorandom bytes. */
const BYTES = createHash('shake256', { outputLength: 600 }).update('sample').digest();

/** Each row is `[description, tokenCount, text]`. `tokenCount` is the larger of the o200k_base and cl100k_base counts. */
const SAMPLES = [
  ['English', 15, 'The train leaves at seven tomorrow morning, so please pack your bags tonight.'],
  ['German', 26, 'Der Zug fährt morgen früh um sieben ab, also packt bitte heute Abend eure Koffer.'],
  ['Finnish', 33, 'Juna lähtee huomenna aamulla seitsemältä, joten pakkaa laukkusi jo tänä iltana.'],
  ['Turkish', 35, 'Tren yarın sabah yedide kalkıyor, bu yüzden lütfen çantanı bu akşam hazırla.'],
  ['Vietnamese', 41, 'Tàu khởi hành lúc bảy giờ sáng mai, vì vậy hãy xếp hành lý tối nay.'],
  ['Yoruba', 55, 'Ọkọ̀ ojú irin yóò gbéra ní agogo méje àárọ̀ ọ̀la, nítorí náà di ẹrù rẹ lálẹ́ yìí.'],
  ['Russian', 38, 'Поезд отправляется завтра в семь утра, поэтому собери вещи сегодня вечером.'],
  ['Ukrainian', 45, 'Потяг вирушає завтра о сьомій ранку, тому збери речі сьогодні ввечері.'],
  ['Kazakh', 55, 'Пойыз ертең таңғы жетіде жүреді, сондықтан жүгіңді бүгін кешке жина.'],
  ['Greek', 71, 'Το τρένο φεύγει αύριο στις επτά το πρωί, γι’ αυτό ετοίμασε τις βαλίτσες σου απόψε.'],
  ['Georgian', 127, 'მატარებელი ხვალ დილის შვიდ საათზე გადის, ამიტომ ბარგი ამაღამ ჩაალაგე.'],
  ['Hebrew', 56, 'הרכבת יוצאת מחר בשבע בבוקר, אז בבקשה תארוז את המזוודות הערב.'],
  ['Arabic', 46, 'يغادر القطار غدا في السابعة صباحا، لذا جهز حقائبك الليلة من فضلك.'],
  ['Urdu', 56, 'ٹرین کل صبح سات بجے روانہ ہوگی، اس لیے آج رات اپنا سامان باندھ لیں۔'],
  ['Hindi', 68, 'ट्रेन कल सुबह सात बजे निकलेगी, इसलिए आज रात अपना सामान बाँध लीजिए।'],
  ['Bengali', 74, 'ট্রেন কাল সকাল সাতটায় ছাড়বে, তাই আজ রাতেই ব্যাগ গুছিয়ে নাও।'],
  ['Tamil', 115, 'ரயில் நாளை காலை ஏழு மணிக்குப் புறப்படும், எனவே இன்றிரவே பைகளைத் தயார் செய்யுங்கள்.'],
  ['Thai', 53, 'รถไฟจะออกพรุ่งนี้ตอนเจ็ดโมงเช้า กรุณาจัดกระเป๋าคืนนี้'],
  ['Burmese', 79, 'ရထားက မနက်ဖြန် မနက် ခုနစ်နာရီမှာ ထွက်မယ်။'],
  ['Khmer', 71, 'រថភ្លើងចេញដំណើរនៅម៉ោងប្រាំពីរព្រឹកស្អែក។'],
  ['Amharic', 93, 'ባቡሩ ነገ ጠዋት ይነሳል፣ ስለዚህ ዛሬ ማታ ሻንጣህን አዘጋጅ።'],
  ['Dhivehi', 70, 'މާދަމާ ހެނދުނު ހަތެއް ޖަހާއިރު ފުރާނެ'],
  ['Japanese', 39, '電車は明日の朝七時に出発するので、今夜のうちに荷物をまとめてください。'],
  ['Korean', 35, '기차가 내일 아침 일곱 시에 출발하니 오늘 밤에 짐을 싸 두세요.'],
  ['Simplified Chinese', 27, '火车明天早上七点出发，所以请今晚收拾好行李。'],
  ['Traditional Chinese', 42, '颱風即將襲擊臺灣，鐵路局籲請旅客儘早辦理退票。'],
  ['emoji', 45, '🚆🧳🌅👩‍👩‍👧‍👦🇳🇴👍🏽❤️🫠'],
  ['JavaScript', 30, 'const total = rows.filter((row) => row.paid).reduce((sum, { usd }) => sum + usd, 0);'],
  ['Rust', 31, "fn first<'a, T: Ord>(xs: &'a [T]) -> Option<&'a T> {\n    xs.iter().min()\n}"],
  ['Python', 27, 'def f(x, y):\n    return [a * b for a, b in zip(x, y) if a > b]'],
  ['JSON', 32, '{"id":17,"tags":["a","b"],"at":"2031-05-06T07:08:09Z","ok":true}'],
  ['minified JavaScript', 29, 'function f(a,b){for(var c=0,d=[];c<a.length;c++)d.push(b(a[c],c));return d}'],
  ['hex', 710, BYTES.toString('hex')],
  ['a hex dump', 1276, BYTES.toString('hex').match(/../g).join(' ')],
  ['base64', 574, BYTES.toString('base64')],
  ['space-separated digits', 399, Array.from(BYTES.subarray(0, 200), (byte) => byte % 10).join(' ')],
];

/** Here `tokenCount` is the o200k_base count. The cl100k_base count exceeds the estimate for these languages. */
const O200K_SAMPLES = [
  ['Polish', 30, 'Pociąg odjeżdża jutro o siódmej rano, więc spakuj walizki dziś wieczorem.'],
  ['Swahili', 27, 'Treni itaondoka kesho saa moja asubuhi, kwa hiyo tafadhali funga mizigo yako usiku huu.'],
  [
    'Zulu',
    37,
    'Isitimela sihamba kusasa ekuseni ngehora lesikhombisa, ngakho sicela upakishe izikhwama zakho namuhla ebusuku.',
  ],
  ['Welsh', 29, "Mae'r trên yn gadael am saith bore yfory, felly paciwch eich bagiau heno os gwelwch yn dda."],
  ['Indonesian', 22, 'Kereta berangkat besok pagi pukul tujuh, jadi tolong kemasi tasmu malam ini.'],
  ['Armenian', 30, 'Գնացքը մեկնում է վաղն առավոտյան ժամը յոթին, ուստի իրերդ հավաքիր այս երեկո։'],
];

/** Returns the estimated usage of a request whose prompt and response are both `text`. */
async function estimateUsage(text) {
  const { usage } = await createClerkAgent([{ text: [text] }]).agent.run(text);
  return usage;
}

for (const [description, tokenCount, text] of [...SAMPLES, ...O200K_SAMPLES]) {
  test(`the estimate for ${description} is at least its token count and at most its byte length`, async () => {
    const usage = await estimateUsage(text);
    const estimate = usage.completion_tokens;
    const byteLength = Buffer.byteLength(text);
    assert.ok(estimate >= tokenCount, `Expected at least ${tokenCount} tokens; the estimate is ${estimate}.`);
    assert.ok(estimate <= byteLength, `Expected at most ${byteLength} tokens; the estimate is ${estimate}.`);
    // A message adds 8 tokens for its role and separators.
    assert.equal(usage.prompt_tokens, estimate + 8);
  });
}

for (const [description, character, tokensPerCharacter] of [
  ['Han', '語', 2],
  ['Hangul', '한', 2],
  ['Ethiopic', 'ሰ', 3],
  ['emoji', '🚆', 4],
]) {
  test(`each ${description} character reserves ${tokensPerCharacter} tokens of the budget`, async () => {
    const prompt = character.repeat(1000);
    const promptTokens = 1000 * tokensPerCharacter + 8;
    const { agent, requests } = createClerkAgent(['Done.']);
    const { status } = await agent.run(prompt, { budget: { tokens: promptTokens } });
    assert.equal(status, 'budget_exceeded');
    assert.equal(requests.length, 0);

    await agent.run(prompt, { budget: { tokens: promptTokens + 100 } });
    assert.equal(requests[0].maxTokens, 100);
  });
}
